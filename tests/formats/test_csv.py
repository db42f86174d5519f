"""Tables as people have them give the clean file's result, or a message with the line and cause."""

import numpy as np
import pytest

import relive
from relive.formats.steps.csv import reading
from relive.formats.tables import dialect
from tests.formats.support import CLEAN, DROPPED, HEADER, ROWS, read_steps, saved

TEXT = "\n".join([HEADER, *ROWS]) + "\n"
FORMS = {
    "clean": TEXT,
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "spaces": TEXT.replace(",", "  "),
    "padded": TEXT.replace(",", " , "),
    "decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "separator hint": "sep=;\n" + TEXT.replace(",", ";"),
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "carriage returns": TEXT.replace("\n", "\r"),
    "mixed line ends": TEXT.replace("\nb,", "\rb,").replace("\na,1", "\r\na,1"),
    "no last line end": TEXT.rstrip(),
    "utf-16": TEXT.encode("utf-16"),
    "windows-1252": ("Café log\n" + TEXT.replace("a,", "é,")).replace("b,", "ü,").encode("cp1252"),
    "upper case": TEXT.replace(HEADER, HEADER.upper()),
    "other names": TEXT.replace(HEADER, "Episode ID,Time Step,State 9,State 10,Actions,Rewards"),
    "title": "Reward, by episode\nExported,2024\n\n" + TEXT,
    "numpy's header": "# " + TEXT,
    "blank rows": TEXT.replace("\n", "\n\n,,,,,\n"),
    "comment": TEXT.replace("b,0", "# the second run\nb,0"),
    "header again": TEXT.replace("b,0", HEADER + "\nb,0"),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in [HEADER, *ROWS]),
    "index": "\n".join([f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "row names": "\n".join([HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS, 1))]),
    "interleaved": "\n".join([HEADER, *(ROWS[i] for i in (0, 3, 1, 4, 2))]),
    "reversed": "\n".join([HEADER, *reversed(ROWS)]),
    "columns reversed": "\n".join(",".join(row.split(",")[::-1]) for row in [HEADER, *ROWS]),
    "final cells blank": TEXT.replace("a,2,2.5,3,0,0", "a,,2.5,3,,"),
    "final cells absent": TEXT.replace("a,2,2.5,3,0,0", "a,2,2.5,3"),
    "accounting": TEXT.replace("-2", "(2)"),
    "typeset minus": TEXT.replace("-2", "\u22122"),
    "ids equal as numbers": TEXT.replace("\na,", "\n1.1,").replace("\nb,", "\n1.10,"),
}


@pytest.fixture(params=["one block", "a block for each line"], autouse=True)
def _every_parser(request, monkeypatch):
    if request.param != "one block":
        monkeypatch.setattr(reading, "SAMPLE_SIZE", 1)
        monkeypatch.setattr(reading, "_block_size", lambda _: 1)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_steps(form, tmp_path):
    content = FORMS[form]
    (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    said = DROPPED.replace("2", "1") if form.startswith("final") else DROPPED
    assert read_steps(tmp_path / "log") == (CLEAN, said)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,1,1.5,2,1,oops", "line 3: 'reward' holds the text 'oops'"),
        ("a,1,#DIV/0!,2,1,0", "line 3: 'obs_0' holds the text '#DIV/0!'"),
        ("a,1,1.5,2,1,", "line 3: 'reward' is empty"),
        ("a,1,1.5,2,,3", "line 3: 'action' is empty"),
        (",1,1.5,2,1,3", "line 3: 'episode' is empty"),
        ("a,,1.5,2,1,3", "line 3: the step's number is absent"),
        ("a,1,1.5,1,3", "line 3: the line has fewer cells"),
        ("a,1,1,5,2,1,3", "line 3: the line has 7 cells, but the header has 6"),
        ('a,1,"1.5,2,1,3', "line 3: a quotation mark is out of place"),
        ("a,0,1.5,2,1,3", "line 3: episode 'a' has step 0 already, at .*line 2"),
        ('a,1,"[1,2]",2,1,3', "line 3: 'obs_0' holds a list"),
        (f"a,1,1.5,2,{10**25},3", "line 3: 'action' holds a number of more than 64 bits"),
    ],
)
def test_a_bad_row_is_named(row, message, tmp_path):
    with pytest.raises(relive.FormatError, match=f"log.csv, {message}"):
        relive.read(saved(tmp_path, HEADER, ROWS[0], row, *ROWS[2:]))


def test_lines_are_counted_through_cells_of_several_lines(tmp_path):
    path = saved(tmp_path, "reward,note", "1,a", '2,"b\n\nc"', "", "3,d", "x,e")
    with pytest.raises(relive.FormatError, match="line 8: 'reward' holds the text 'x'"):
        relive.read(path)


def test_a_comma_that_could_mean_two_things_is_refused(tmp_path):
    with pytest.raises(relive.FormatError, match=r"line 2: .*decimals or thousands"):
        relive.read(saved(tmp_path, "action;reward", "0;1,250", "1;2,500"))


@pytest.mark.parametrize(
    ("cells", "rewards"),
    [
        (["1,250", "0,5", "1.000", "2.000,5"], [1.25, 0.5, 1000, 2000.5]),
        (["1,250", "0.5", "1.000", "2,000.5"], [1250, 0.5, 1, 2000.5]),
    ],
)
def test_other_cells_show_what_a_comma_means(cells, rewards, tmp_path):
    path = saved(tmp_path, "action;reward", *(f"0;{cell}" for cell in cells))
    assert read_steps(path)[0]["reward"] == rewards


@pytest.mark.parametrize(
    "cell",
    [
        "[1.0, -2.5]",
        "(1, -2.5)",
        "[ 1.  -2.5]",
        "[ 1.0e+00\n -2.5e+00]",
        "{1,-2.5}",
        "array([ 1. , -2.5], dtype=float32)",
        "tensor([ 1.0000, -2.5000])",
        "[np.float32(1.0), np.float32(-2.5)]",
    ],
)
def test_lists_are_read_as_any_library_prints_them(cell, tmp_path):
    path = saved(tmp_path, "obs,reward", *[f'"{cell}",1'] * 3)
    assert read_steps(path)[0]["obs"] == [[1, -2.5]] * 3


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1 2 ... 8 9]", "shortened with"),
        ("[1,2,3]", "a list of 3, not a list of 2"),
        ("[print(1), 2]", "no list or dict"),
        ("[" * 5000, "no list or dict"),
    ],
    ids=["shortened", "ragged", "code", "deep"],
)
def test_a_bad_list_is_named(cell, message, tmp_path):
    with pytest.raises(relive.FormatError, match=f"line 4: 'obs' .*{message}"):
        relive.read(saved(tmp_path, "obs,reward", '"[1,2]",1', '"[1,2]",1', f'"{cell}",1'))


def test_dict_cells_take_the_union_of_their_keys(tmp_path):
    rows = ["\"{'x': 1}\",\"{'y': 2.5}\",0", '"{""y"": 2.5}","{""z"": [1, 2]}",1']
    steps, _ = read_steps(saved(tmp_path, "state,next_state,done", *rows))
    assert steps["obs"] == {"x": [1, 0], "y": [0, 2.5], "z": [[0, 0], [0, 0]]}
    assert steps["next_obs"] == {"x": [0, 0], "y": [2.5, 0], "z": [[0, 0], [1, 2]]}


def test_text_and_ragged_columns_are_reported(tmp_path):
    rows = ['1,go,"[1]",5', '2,stop,"[1,2]",', '3,go,"[1]",7']
    steps, said = read_steps(saved(tmp_path, "reward,mood,seen,age", *rows))
    assert steps.keys() == {"reward", "age", "terminated", "truncated"}
    np.testing.assert_equal(steps["age"], [5, np.nan, 7])
    assert "Left out 'mood': it holds text" in said
    assert "Left out 'seen': at" in said
    assert "line 3 it holds a list of 2" in said
    assert "Empty cells of 'age' became NaN: 1" in said


def test_numbers_are_exact_whatever_comes_first(tmp_path):
    rows = ["0,1,0,1", f"0,{2**53 + 1},0.1,1", f"0,3,1e-300,{2**64 - 1}"]
    steps, _ = read_steps(saved(tmp_path, "reward,action,obs,hash", *rows))
    assert steps["action"] == [1, 2**53 + 1, 3]
    assert steps["obs"] == [0, 0.1, 1e-300]
    assert steps["hash"] == [1, 1, 2**64 - 1]


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_RECORD_BYTES", 100)
    monkeypatch.setattr(dialect, "MAX_RECORD_BYTES", 100)
    monkeypatch.setattr(reading, "SAMPLE_SIZE", 10)
    monkeypatch.setattr(reading, "BLOCK_SIZE", 10)
    for before in (1, 200):
        with pytest.raises(relive.FormatError, match="longer than the limit"):
            relive.read(saved(tmp_path, "reward,note", *["1,a"] * before, "2," + "b" * 200))


def test_two_columns_of_one_name_are_refused(tmp_path):
    with pytest.raises(relive.FormatError, match="line 1: two columns are called 'reward'"):
        relive.read(saved(tmp_path, "reward,reward", "1,2"))


def test_a_table_without_a_header_is_told_so(tmp_path):
    with pytest.raises(relive.FormatError, match="no line of column names"):
        relive.read(saved(tmp_path, "0,0,0.5", "0,1,1.5"))
