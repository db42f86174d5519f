"""Results, their targets, and the table that shows them."""

import os
import platform
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

RELIVE = "relive"
HEADER = ("Work", "Beside", "Its figure", "relive", "Ratio", "Target", "Met")


@dataclass(frozen=True)
class Target:
    """A least `ratio` over `peer`, by default the best one; or a `limit` on relive's own figure."""

    text: str
    ratio: float | None = None
    peer: str | None = None
    limit: float | None = None


def faster(times: float, peer: str | None = None) -> Target:
    return Target("faster" if times == 1 else f"{times:g}x faster", ratio=times, peer=peer)


def within(times: float, peer: str | None = None) -> Target:
    return Target(f"at most {times:g}x its time", ratio=1 / times, peer=peer)


def at_most(limit: float, unit: str) -> Target:
    return Target(f"at most {limit:g} {unit}", limit=limit)


@dataclass(frozen=True)
class Result:
    """One piece of work. `figures` has relive's and each peer's, or why the peer was not run.

    Less is better, except in a unit that ends in "/s". A result over several processes has their
    medians as its figures, and keeps each one's result in `runs`.
    """

    work: str
    unit: str
    figures: Mapping[str, float | str]
    target: Target | None = None
    runs: Sequence["Result"] = ()

    def _ratio_in_each_run(self, peer: str) -> list[float]:
        times = [run.figures[peer] / run.figures[RELIVE] for run in self.runs or [self]]
        return [1 / ratio for ratio in times] if self.unit.endswith("/s") else times

    def ratios(self) -> dict[str, float]:
        """How many times better relive is than each peer that ran, the closest peer first."""
        ratios = {
            peer: statistics.median(self._ratio_in_each_run(peer))
            for peer, figure in self.figures.items()
            if peer != RELIVE and not isinstance(figure, str)
        }
        return dict(sorted(ratios.items(), key=lambda item: item[1]))

    def judged_against(self) -> str | None:
        named = self.target.peer if self.target else None
        return named or next(iter(self.ratios()), None)

    def met(self) -> bool | None:
        if self.target is None:
            return None
        if self.target.limit is not None:
            return self.figures[RELIVE] <= self.target.limit
        return self.ratios()[self.judged_against()] >= self.target.ratio

    def lines(self) -> Iterator[tuple[str, ...]]:
        """A line for each peer; the first is the one that the target names."""
        ratios, judged = self.ratios(), self.judged_against()
        peers = dict.fromkeys([judged, *ratios, *(name for name in self.figures if name != RELIVE)])
        for peer in peers:
            beside = (peer, self._show(peer)) if peer else ("", "")
            ratio = f"{_range(self._ratio_in_each_run(peer))}x" if peer in ratios else ""
            if peer != judged:
                yield "", *beside, "", ratio, "", ""
            elif self.target is None:
                yield self.work, *beside, self._show(RELIVE), ratio, "", ""
            else:
                verdict = "yes" if self.met() else "NO"
                verdict += f", at {_digits(ratios[peer])}x" if self.runs[1:] and peer else ""
                yield self.work, *beside, self._show(RELIVE), ratio, self.target.text, verdict

    def _show(self, name: str) -> str:
        figure = self.figures[name]
        if isinstance(figure, str):
            return figure
        has_no_ratio = self.runs and not self.ratios()
        shown = [run.figures[name] for run in self.runs] if has_no_ratio else [figure]
        return f"{_range(shown)} {self.unit}"


def over_runs(runs: Sequence[Result]) -> Result:
    """One result from those that several processes had for the same work."""
    figures = {
        name: first if isinstance(first, str) else statistics.median(r.figures[name] for r in runs)
        for name, first in runs[0].figures.items()
    }
    return replace(runs[0], figures=figures, runs=runs)


def table(results: Iterable[Result]) -> str:
    """The results as one Markdown table, padded so that it also reads well in a terminal."""
    lines = [HEADER, *(line for result in results for line in result.lines())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def setting(packages: Iterable[str]) -> str:
    """The hardware, and the version of each of `packages`."""
    import psutil

    return (
        f"{_processor()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}\n"
        + ", ".join(f"{package} {_version(package)}" for package in packages)
    )


def count(number: int) -> str:
    """1M, 100k or 2,048."""
    for size, suffix in ((10**6, "M"), (10**3, "k")):
        if number % size == 0:
            return f"{number // size}{suffix}"
    return f"{number:,}"


def _digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _range(numbers: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(_digits, (min(numbers), max(numbers)))))


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor()
