"""The trees of messages that verifiers 0.4 writes."""

import pytest

import relive
from relive import FormatError, formats
from relive.formats.agents import verifiers_traces
from tests.formats.agents.samples import episodes_in, save


def node(parent, content, ids, logprobs=()):
    """A reply if it has `logprobs`, which are of its last tokens."""
    return {
        "parent": parent,
        "message": {"role": "assistant" if logprobs else "user", "content": content},
        "sampled": bool(logprobs),
        "token_ids": ids,
        "mask": [False] * (len(ids) - len(logprobs)) + [True] * len(logprobs),
        "logprobs": list(logprobs),
    }


NODES = [node(None, "q", [1]), node(0, "a", [2, 3], [-0.5]), node(1, "more", [4])]
NODES += [node(2, "b", [5], [-1.0]), node(2, "c", [6], [-2.0])]


@pytest.fixture
def rollout(tmp_path):
    def write(*traces):
        record = {
            "env": {"id": "sums"},
            "task": {"key": "k", "data": {"idx": 0}},
            "group": {"id": "g"},
            "run": {"work": {"step": 5, "policy": {"start": 4, "end": 5}}},
            "traces": traces,
        }
        return save(tmp_path / "traces.jsonl", record)

    return write


def test_each_agent_has_its_weighted_reward_and_its_own_group(rollout):
    rewards = {"right": {"score": 1, "weight": 2}, "form": {"score": 0.5}, "late": None}
    solver = {"nodes": NODES[:2], "rewards": rewards}
    judge = {"nodes": NODES[:2], "agent": {"name": "judge", "trainable": False}}
    episodes = episodes_in(rollout(solver, judge))
    found = [(e.task, e.group, e.version, e.reward) for e in episodes]
    assert found == [("sums/k", "g", 4, 2.5), ("sums/k", "g/judge", 4, None)]
    assert relive.collate(episodes)["loss_mask"].tolist() == [[0, 0, 1], [0, 0, 0]]


def test_a_reply_that_two_branches_share_is_trained_on_once(rollout):
    episodes = episodes_in(rollout({"nodes": NODES}))
    said = [[step["content"] for step in e.steps if step.get("train", True)] for e in episodes]
    assert said == [["q", "a", "more", "b"], ["q", "more", "c"]]
    batch = relive.collate(episodes)
    assert batch["token_ids"].tolist() == [[1, 2, 3, 4, 5], [1, 2, 3, 4, 6]]
    assert batch["loss_mask"].tolist() == [[0, 0, 1, 0, 1], [0, 0, 0, 0, 1]]
    assert batch["logprobs"][batch["loss_mask"] == 1].tolist() == [-0.5, -1, -2]


@pytest.mark.parametrize("is_taken_up", [True, False])
def test_a_summary_is_trained_on_only_if_it_was_taken_up(is_taken_up, rollout):
    summary = {**NODES[1], "semantic_parents": [{"node": 0, "type": "compaction_attempt"}]}
    links = [{"node": 1, "type": "compaction"}] * is_taken_up
    nodes = [NODES[0], summary, {**node(None, "again", [7]), "semantic_parents": links}]
    assert episodes_in(rollout({"nodes": nodes}))[0].steps[-1]["loss_mask"][-1] == is_taken_up


def test_calls_take_the_usual_form(rollout):
    calls = [{"id": "c", "type": "custom", "name": "run", "arguments": "ls"}]
    reply = {"parent": 0, "sampled": True, "message": {"role": "assistant", "tool_calls": calls}}
    (episode,) = episodes_in(rollout({"nodes": [NODES[0], reply]}))
    function = {"name": "run", "arguments": {"input": "ls"}}
    assert episode.steps[1]["tool_calls"] == [{"id": "c", "type": "function", "function": function}]


def test_a_rollout_without_traces_is_counted(rollout):
    store, report = formats.read_with_report(rollout())
    assert (len(store), report.left_out.total()) == (0, 1)


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        ({"nodes": NODES[:2], "version": 2}, "Upgrade relive"),
        ({"nodes": [node(0, "q", [1])]}, "an earlier node"),
        ({"nodes": [{**NODES[0], "logprobs": [0.0]}]}, "do not line up"),
        ({"nodes": NODES}, "over 7 messages"),
    ],
)
def test_a_faulty_trace_is_named(trace, cause, rollout, monkeypatch):
    monkeypatch.setattr(verifiers_traces, "_MOST_MESSAGES", 7)
    with pytest.raises(FormatError, match=f"line 1: .*{cause}"):
        relive.read(rollout(trace))
