"""`relive stats`."""

import json
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from relive.cli import places
from relive.cli.display import say, say_json, say_table, shortened
from relive.errors import NotEnoughData
from relive.formats import (
    is_store,
)

if TYPE_CHECKING:
    from relive import EpisodeStore, ReplayBuffer

_ATTEMPTS = (1, 2, 3, 4, 8, 16, 32, 64)
_MEANS = ("count", "success_rate", "mean_reward", "mean_length")


def run(options: Namespace) -> int:
    with places.opened(options) as container:
        if not is_store(container):
            places.refuse_for_steps(options, "by", "where")
            _steps(container, options)
        elif options.by is None:
            _episodes(container, options)
        else:
            _episodes_by(container, options)
    return 0


def _steps(buffer: "ReplayBuffer", options: Namespace) -> None:
    summary = {**buffer.stats(), "capacity": buffer.capacity, "bytes": buffer.nbytes}
    fields = {
        name: {"dtype": str(field.dtype), "shape": list(field.shape or ())}
        for name, field in buffer.fields.items()
    }
    if options.json:
        say_json({"kind": "steps", **summary, "fields": fields})
        return
    say_table((_heading(name), value) for name, value in summary.items())
    if fields:
        say()
        rows = [(name, field["dtype"], str(field["shape"])) for name, field in fields.items()]
        say_table(rows, ("field", "dtype", "shape"))


def _episodes(store: "EpisodeStore", options: Namespace) -> None:
    summary = store.stats(where=options.where)
    tasks = store.stats(by="task", where=options.where)
    summary["steps"] = round(summary["count"] * (summary["mean_length"] or 0))
    summary["tasks"] = len(tasks)
    any_passes, all_pass = {}, {}
    # Past the fewest attempts of any task, each k would be over other tasks than the last.
    fewest = min((task["count"] for task in tasks.values()), default=0)
    for k in (k for k in _ATTEMPTS if k <= fewest):
        try:
            any_passes[k] = store.pass_at(k, options.where)
            all_pass[k] = store.pass_all(k, options.where)
        except NotEnoughData:
            break
    tags = [name for name in store.tag_names() if "." not in name]
    if options.json:
        rates = {"pass_at": any_passes, "pass_all": all_pass}
        say_json({"kind": "episodes", **summary, **rates, "tags": tags})
        return
    order = ("count", "steps", "tasks", *_MEANS[1:])
    rows = [(_heading(name), summary[name]) for name in order]
    say_table([*rows, ("tags", shortened(", ".join(tags), 300) or None)])
    if all_pass:
        say()
        say_table([(k, any_passes[k], all_pass[k]) for k in all_pass], ("k", "pass@k", "pass^k"))


def _episodes_by(store: "EpisodeStore", options: Namespace) -> None:
    groups = store.stats(by=options.by, where=options.where)
    names = _distinct_names(list(groups))
    if options.json:
        say_json(dict(zip(names, groups.values(), strict=True)))
        return
    rows = [
        (None if value is None else shortened(name, 80), *(summary[key] for key in _MEANS))
        for name, (value, summary) in zip(names, groups.items(), strict=True)
    ]
    say_table(rows, (options.by, *map(_heading, _MEANS)))


def _distinct_names(values: list[Any]) -> list[str]:
    """Each value as text. Text is quoted only where 1 and "1" would otherwise be one name."""
    names = [value if isinstance(value, str) else json.dumps(value) for value in values]
    return names if len(set(names)) == len(names) else [json.dumps(value) for value in values]


def _heading(name: str) -> str:
    return "episodes" if name == "count" else name.replace("_", " ")
