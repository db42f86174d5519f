"""`relive stats`."""

import json
from argparse import Namespace
from functools import reduce
from typing import TYPE_CHECKING, Any

from relive.cli import sources
from relive.cli.display import say, say_json, say_table, shortened
from relive.errors import NotEnoughData
from relive.formats import is_store

if TYPE_CHECKING:
    from relive import EpisodeStore, ReplayBuffer

_ATTEMPTS = (1, 2, 3, 4, 8, 16, 32, 64)
_MEANS = ("count", "success_rate", "mean_reward", "mean_length")


def run(options: Namespace) -> int:
    with sources.opened(options) as (container, report):
        reading = {"reading": report.to_dict()} if report.files else {}
        if not is_store(container):
            _steps(container, options, reading)
        elif options.by is None:
            _episodes(container, options, reading)
        else:
            _episodes_by(container, options)
    if reading and not options.json:
        say("\n".join(["", *report.summary()]))
    return 0


def _steps(buffer: "ReplayBuffer", options: Namespace, reading: dict[str, Any]) -> None:
    summary = {**buffer.stats(), "capacity": buffer.capacity, "bytes": buffer.nbytes}
    fields = {
        name: {"dtype": str(field.dtype), "shape": list(field.shape or ())}
        for name, field in buffer.fields.items()
    }
    if options.json:
        say_json({"kind": "steps", **summary, "fields": fields, **reading})
        return
    say_table((_heading(name), value) for name, value in summary.items())
    if fields:
        say()
        rows = [(name, field["dtype"], str(field["shape"])) for name, field in fields.items()]
        say_table(rows, ("field", "dtype", "shape"))


def _episodes(store: "EpisodeStore", options: Namespace, reading: dict[str, Any]) -> None:
    summary: dict[str, Any] = dict(store.stats(where=options.where))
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
        say_json({"kind": "episodes", **summary, **rates, "tags": tags, **reading})
        return
    order = ("count", "steps", "tasks", *_MEANS[1:])
    rows = [(_heading(name), summary[name]) for name in order]
    say_table([*rows, ("tags", shortened(", ".join(tags), 300) or None)])
    if all_pass:
        say()
        say_table([(k, any_passes[k], all_pass[k]) for k in all_pass], ("k", "pass@k", "pass^k"))


def _episodes_by(store: "EpisodeStore", options: Namespace) -> None:
    names = list(dict.fromkeys(options.by))
    groups = store.stats(by=names if names[1:] else names[0], where=options.where)
    keys = [key if names[1:] else (key,) for key in groups]
    columns = (_distinct_names(list(values)) for values in zip(*keys, strict=True))
    labels = list(zip(*columns, strict=True))
    if options.json:
        nested: dict[str, Any] = {}
        for (*outer, last), summary in zip(labels, groups.values(), strict=True):
            reduce(lambda level, label: level.setdefault(label, {}), outer, nested)[last] = summary
        say_json(nested)
        return
    rows = []
    for key, texts, summary in zip(keys, labels, groups.values(), strict=True):
        shown = (None if v is None else shortened(t, 80) for v, t in zip(key, texts, strict=True))
        rows.append((*shown, *map(summary.get, _MEANS)))
    say_table(rows, (*names, *map(_heading, _MEANS)))


def _distinct_names(values: list[Any]) -> list[str]:
    """Each value as text. Text is quoted only where 1 and "1" would otherwise be one name."""
    names = [value if isinstance(value, str) else json.dumps(value) for value in values]
    quoted = [json.dumps(value) for value in values]
    return names if len(set(names)) == len(set(quoted)) else quoted


def _heading(name: str) -> str:
    return "episodes" if name == "count" else name.replace("_", " ")
