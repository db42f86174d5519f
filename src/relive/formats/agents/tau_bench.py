"""tau-bench's trials, in which a reward of 1 is success."""

from collections.abc import Iterator

from relive.errors import FormatError
from relive.formats.conversations.assembly import assemble, has_list, index_of, reward_of, without
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.conversations.messages import steps_at


def _matches(record: Json) -> bool:
    return has_list(record, "traj", "role") and "task_id" in record


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    steps = steps_at(record, "traj")
    if (task := index_of(record.get("task_id"))) is None:
        raise FormatError(
            f"'task_id' must be text or a whole number: {record.get('task_id')!r:.60}"
        )
    reward = reward_of(record.get("reward"), "reward", state.report)
    success = None if reward is None else abs(reward - 1) <= 1e-6
    rest = without(record, "traj", "reward", "task_id")
    yield assemble(steps, rest, state, task=task, reward=reward, success=success)


FORMAT = EpisodeFormat(
    "tau-bench", _matches, _read, {"traj": "steps", "reward": "reward and success"}
)
