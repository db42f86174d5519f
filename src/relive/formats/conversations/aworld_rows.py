"""AWorld's rows as steps, whether they come from a file or were appended to a store."""

from collections.abc import Mapping
from typing import Any

_NAMES = {
    "agent_id": "agent",
    "execute_time": "time",
    "state": "observation",
    "actions": "action",
    "reward_t": "reward",
    "adv_t": "advantage",
    "v_t": "value",
}
_SECTIONS = {
    "state": {"input": "observation"},
    "action": {},
    "reward": {"score": "reward", "tool_outputs": "tool_results"},
}


def is_row(row: Mapping[str, Any]) -> bool:
    """Whether this is a `DataRow` or a `TrajectoryItem`, as a dict."""
    if "exp_meta" in row and "exp_data" in row:
        return True
    are_objects = all(isinstance(row.get(name), Mapping) for name in ("meta", "state", "action"))
    return are_objects and {"session_id", "task_id"} <= row["meta"].keys()


def step_of(row: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The row's task id, its task's name, and the rest of it as a step without nulls."""
    given = dict(row)
    if "exp_meta" in given:
        meta, data = given.pop("exp_meta"), given.pop("exp_data")
    else:
        meta, data = given.pop("meta"), {"role": "assistant", "content": "", "messages": []}
        for section, names in _SECTIONS.items():
            values = given.pop(section, None)
            values = values if isinstance(values, Mapping) else {section: values}
            data |= {names.get(key, key): value for key, value in _present(values).items()}
    given = _present(given) | _present(meta) | _present(data)
    task_id, task_name = given.pop("task_id", None), given.pop("task_name", None)
    return task_id, task_name, {_NAMES.get(name, name): value for name, value in given.items()}


def _present(values: object) -> dict[str, Any]:
    items = values.items() if isinstance(values, Mapping) else ()
    return {name: value for name, value in items if value is not None}
