"""The `traces.jsonl` of later verifiers, where each agent's messages in a rollout are a tree.

Each path from a root to a leaf is one conversation, and becomes an episode.
"""

from collections.abc import Iterator
from typing import Any

from relive.errors import FormatError
from relive.formats.agents.verifiers import with_usual_calls
from relive.formats.conversations.assembly import (
    assemble,
    has_list,
    label_of,
    object_at,
    objects_at,
    reward_of,
    tool_schemas,
    whole_of,
    without,
)
from relive.formats.conversations.chat import Step
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.report import Report

_VERSION = 1
_TOKENS = ("token_ids", "mask", "logprobs")
# A tree's paths can be far larger than the tree.
_MOST_MESSAGES, _MOST_TOKENS = 100_000, 20_000_000


def _matches(record: Json) -> bool:
    return has_list(record, "traces", "nodes") and isinstance(record.get("task"), dict)


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    traces, report = objects_at(record, "traces"), state.report
    report.leave_out("rollouts that failed before any agent ran", not traces)
    report.use("steps", "traces.nodes")
    report.use("reward", "traces.rewards")
    report.use("task", "env", "task.key")
    for trace in traces:
        if (whole_of(trace.get("version")) or _VERSION) > _VERSION:
            raise FormatError(
                f"the trace is of version {trace['version']}, and this relive reads {_VERSION}. "
                "Upgrade relive"
            )
        nodes = objects_at(trace, "nodes")
        paths, seen = _paths(nodes), set[int]()
        if len(paths) > 1:
            report.note("Each branch of a trace is an episode, with the trace's reward.")
        rest = without(trace, "nodes", "tools", "version", "task", "agent")
        rest |= {"rollout": without(record, "traces", "task", "group")}
        known = _fields(record, trace, report)
        for number, path in enumerate(paths):
            is_trained = _is_trained(trace, nodes, path)
            trained = {i for i in path if is_trained and nodes[i].get("sampled") and i not in seen}
            seen |= trained
            steps = [_step(nodes[index], index in trained) for index in path]
            if tokens := _tokens([(nodes[index], index in trained) for index in path]):
                steps[-1] |= tokens
            holder = nodes[path[0]] if path and nodes[path[0]].get("tools") else trace
            tools = tool_schemas(objects_at(holder, "tools", required=False))
            branch = number if len(paths) > 1 else None
            yield assemble(steps, rest, state, **known, tools=tools, branch=branch)


def _fields(record: Json, trace: Json, report: Report) -> Json:
    env, task = object_at(record, "env"), object_at(record, "task")
    agent = object_at(trace, "agent")
    environment = env.get("name") or env.get("id") or None
    keys = (task.get("key"), task.get("hash"), object_at(task, "data").get("idx"))
    key = next((label for label in map(label_of, keys) if label is not None), None)
    group = label_of(object_at(record, "group").get("id"))
    if group is not None and agent.get("name") not in (None, "agent"):
        group = f"{group}/{agent['name']}"  # A judge does not compete with a solver.
    work = object_at(object_at(record, "run"), "work")
    return {
        "task": key if key is None or environment is None else f"{environment}/{key}",
        "group": group,
        "version": whole_of(object_at(work, "policy").get("start", work.get("step"))),
        "reward": _reward(object_at(trace, "rewards"), report),
        "environment": environment,
        "task_data": object_at(object_at(trace, "task") or task, "data"),
        "agent": agent.get("name"),
        "agent_info": without(agent, "name") or None,
    }


def _reward(rewards: Json, report: Report) -> float | None:
    """The weighted sum; None where nothing was scored."""
    terms = []
    for name in without(rewards):
        given = {"weight": 1, **object_at(rewards, name)}
        score, weight = (reward_of(given.get(key), key, report) for key in ("score", "weight"))
        if score is not None and weight is not None:
            terms.append(score * weight)
    return reward_of(sum(terms), "rewards", report) if terms else None


def _paths(nodes: list[Json]) -> list[list[int]]:
    """The indexes from a root to each leaf. A trace without messages has one empty path."""
    parents = [whole_of(node.get("parent")) for node in nodes]
    for index, (node, parent) in enumerate(zip(nodes, parents, strict=True)):
        if node.get("parent") is not None and parent not in range(index):
            raise FormatError(f"the parent of nodes[{index}] must be an earlier node")
    sizes = [len(ids) if type(ids := node.get("token_ids")) is list else 0 for node in nodes]
    paths, messages, tokens = [], 0, 0
    for leaf in sorted({*range(len(nodes))} - {*parents}):
        path = [leaf]
        while (parent := parents[path[-1]]) is not None:
            path.append(parent)
        messages, tokens = messages + len(path), tokens + sum(sizes[index] for index in path)
        if messages > _MOST_MESSAGES or tokens > _MOST_TOKENS:
            raise FormatError(
                f"the branches of a trace have over {_MOST_MESSAGES:,} messages or "
                f'{_MOST_TOKENS:,} tokens. format="records" stores it whole'
            )
        paths.append(path[::-1])
    return paths or [[]]


def _is_trained(trace: Json, nodes: list[Json], path: list[int]) -> bool:
    """False for a frozen agent, and for a summary of the context that the agent did not take up."""
    if not path or object_at(trace, "agent").get("trainable") is False:
        return False
    if not _linked(nodes[path[-1]], "compaction_attempt"):
        return True
    return any(path[-1] in _linked(node, "compaction") for node in nodes)


def _linked(node: Json, kind: str) -> list[Any]:
    links = objects_at(node, "semantic_parents", required=False)
    return [link.get("node") for link in links if link.get("type") == kind]


def _step(node: Json, is_trained: bool) -> Step:
    """A reply that is not trained on is an example in the prompt, or is in an earlier branch."""
    message = object_at(node, "message")
    if not isinstance(message.get("role"), str):
        raise FormatError("a node's message needs a 'role', as text")
    rest = without(node, "parent", "message", "tools", *_TOKENS)
    step = {name: value for name, value in rest.items() if value != []} | with_usual_calls(message)
    return step | {"train": False} if step["role"] == "assistant" and not is_trained else step


def _tokens(path: list[tuple[Json, bool]]) -> Json:
    """The branch as one sequence. A node has log-probabilities only for its sampled tokens."""
    ids: list[int] = []
    trained: list[int] = []
    logprobs: list[Any] = []
    for node, is_trained in path:
        own, mask, given = (node.get(name) or [] for name in _TOKENS)
        are_lists = all(isinstance(part, list) for part in (own, mask, given))
        if not are_lists or len(mask) != len(own) or len(given) not in (0, mask.count(True)):
            raise FormatError("a node's token_ids, mask and logprobs do not line up")
        remaining = iter(given)
        ids += own
        trained += [int(is_trained and flag == 1) for flag in mask]
        logprobs += [next(remaining, None) if flag == 1 else 0.0 for flag in mask]
    tokens = {"token_ids": ids, "loss_mask": trained} if ids else {}
    is_whole = ids and None not in logprobs
    return tokens | {"logprobs": logprobs} if is_whole else tokens


FORMAT = EpisodeFormat("verifiers-traces", _matches, _read, None)
