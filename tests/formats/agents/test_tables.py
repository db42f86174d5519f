"""Agent logs as pandas, `datasets` and spreadsheets save them again: CSV and Arrow."""

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather

import relive
from relive import EpisodeStore, FormatError, formats
from tests.formats.agents.samples import RECORDS, chat, contents, episodes_in, save

ASK = 'What is 2+2?\nSay it briefly, as in "one".'
LOGS = {
    "pairs": [{"prompt": ASK, "chosen": "4", "rejected": " It is five, or so."}],
    "labels": [{"messages": chat(ASK, answer), "label": answer == "4"} for answer in "45"],
    "completions": [
        {"step": step, "prompt": ASK, "completion": "[4]", "fit": 0.5, "advantage": -1.25}
        for step in (1, 2)
    ],
    "verl": [{"input": ASK, "output": "It is four.", "score": 0.5, "step": 3, "code": "007"}],
    "tau-bench": [RECORDS["tau-bench"]],
    "verifiers": [RECORDS["verifiers"]],
}


def capitalised(name):
    return name.title() if name in ("prompt", "chosen", "messages", "reward", "step") else name


SAVED = {
    "pandas": lambda frame: frame.to_csv().encode(),
    "tabs": lambda frame: frame.to_csv(sep="\t", index=False).encode("utf-16"),
    "German Excel": lambda frame: (
        frame.to_csv(sep=";", decimal=",", index=False).replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "pandas' JSON": lambda frame: frame.to_json().encode(),
    "old Mac": lambda frame: frame.to_csv(index=False, lineterminator="\r").encode(),
    "capitals": lambda frame: frame.rename(columns=capitalised).to_csv(index=False).encode(),
    "titled": lambda frame: f"\nMy run,,\n\n{frame.to_csv(index=False)},,\n\n".encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("log", LOGS)
def test_a_log_saved_as_a_table_reads_as_it_did_before(log, saved, tmp_path):
    (tmp_path / "log.csv").write_bytes(SAVED[saved](pd.DataFrame(LOGS[log])))
    expected = episodes_in(save(tmp_path / "log.jsonl", *LOGS[log]))
    assert contents(episodes_in(tmp_path / "log.csv")) == contents(expected)


@pytest.mark.parametrize("log", ["pairs", "labels", "completions"])
def test_a_log_in_arrow_reads_as_it_does_in_json(log, tmp_path):
    table = pa.Table.from_pylist(LOGS[log])
    feather.write_feather(table, tmp_path / "log.feather")
    (tmp_path / "saved").mkdir()
    with pa.ipc.new_stream(tmp_path / "saved/data-00000-of-00001.arrow", table.schema) as stream:
        stream.write(table)
    expected = contents(episodes_in(save(tmp_path / "log.jsonl", *LOGS[log])))
    for name in ("log.feather", "saved"):
        assert contents(episodes_in(tmp_path / name)) == expected


def test_a_table_of_text_is_no_buffer_unless_that_is_asked_for(tmp_path):
    path = tmp_path / "log.csv"
    pd.DataFrame([{"said": ASK, "answer": "4", "reward": 1}] * 2).to_csv(path, index=False)
    with pytest.raises(FormatError, match=r"mostly text.*keys are 'said', 'answer', 'reward'"):
        relive.read(path)
    episode, _ = episodes_in(path, columns={"prompt": "said", "completion": "answer"})
    assert (episode.steps, episode.reward) == (chat(ASK, "4"), 1)
    assert episodes_in(path, format="records")[0].steps[0]["record"]["said"] == ASK
    assert formats.read_with_report(path, format="table")[0].stats()["steps"] == 2


def test_a_typed_table_may_have_spaces_and_totals(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text('prompt, completion, Score\nSum, 4, 1\nWhy so?, "So, it is.", 2\nTotal,, 3\n')
    store, report = formats.read_with_report(path, columns={"reward": "Score"})
    expected = [(chat("Sum", "4"), 1), (chat("Why so?", "So, it is."), 2)]
    assert [(episode.steps, episode.reward) for episode in store] == expected
    assert report.left_out == {"rows of totals": 1}


def test_a_typed_table_may_have_any_headings_and_numbered_tasks(tmp_path):
    rows = (f"Why so?,It is.,{task},5\n" for task in ("1.1", "1.10", "7.0"))
    (tmp_path / "log.csv").write_text("prompt,completion,Task,Cost ($)\n" + "".join(rows))
    found = [(episode.task, episode.tags) for episode in episodes_in(tmp_path / "log.csv")]
    assert found == [(task, {"Cost ($)": 5}) for task in ("1.1", "1.10", 7)]


def test_a_spoilt_number_in_a_log_of_completions_is_named(tmp_path):
    path, header = tmp_path / "log.csv", "step,prompt,completion,fit,advantage\n"
    path.write_text(header + "1,Why so?,It is.,0.5,0\n1,Why so?,It is not.,#DIV/0!,0\n")
    with pytest.warns(relive.DataWarning, match="Where 'fit' is no finite number"):
        assert [episode.reward for episode in relive.read(path)] == [0.5, None]
    path.write_text(header + '"1,000",Why so?,It is.,0.5,0\n')
    with pytest.raises(FormatError, match="line 2: 'step' must be a whole number, not '1,000'"):
        relive.read(path)


def test_a_fault_among_the_first_rows_does_not_hide_the_format(tmp_path):
    (tmp_path / "log.csv").write_text("prompt,completion\nWhy so?,It is.\nWhy?,It is, you see\n")
    with pytest.raises(FormatError, match="line 3: the row has 3 cells"):
        relive.read(tmp_path / "log.csv")


def test_steps_with_a_remark_stay_steps(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(
        "obs,action,reward,next_obs,done,remark\n1,0,1,2,1,The pole fell to the left.\n"
    )
    assert formats.read_with_report(path)[0].stats()["steps"] == 1


def test_steps_below_some_notes_stay_steps(tmp_path):
    notes = "Experiment,Cart pole\nAuthor,Ada Lovelace of London\n"
    (tmp_path / "log.csv").write_text(notes + "obs,action,reward,next_obs,done\n1,0,1,2,1\n")
    assert formats.read_with_report(tmp_path / "log.csv")[0].stats()["steps"] == 1


def test_items_that_were_chosen_and_rejected_stay_steps(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("chosen,rejected,reward\n17,4,1\n")
    assert formats.read_with_report(path)[0].get([0])["chosen"].tolist() == [17]


def test_a_summary_does_not_read_back_as_episodes_without_steps(tmp_path):
    store = EpisodeStore()
    store.add(task="Please cancel my flight to Paris, and refund it to my card.", steps=[{"a": 1}])
    formats.write_with_report(store, tmp_path / "summary.csv")
    with pytest.raises(FormatError, match="summary of agent episodes"):
        relive.read(tmp_path / "summary.csv")


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("Why so?,It is, you see", "line 8: the row has 3 cells"),
        ('Why so?,"It is', "line 8: a quotation mark"),
        ("\"[{'role': 'user', 'content': 'Why\",It is", "line 8: the messages in 'prompt' are cut"),
    ],
)
def test_a_faulty_row_is_named(last, cause, tmp_path):
    (tmp_path / "log.csv").write_text("prompt,completion\n" + "Why so?,It is.\n" * 6 + last)
    with pytest.raises(FormatError, match=cause):
        relive.read(tmp_path / "log.csv")
