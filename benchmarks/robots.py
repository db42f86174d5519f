"""robots: the LeRobot data set in the folder that RELIVE_ROBOT_DATA names, read with
`transitions=False`, so with its cameras as JPEG of quality 90. A batch is 32 different steps with
all their fields and 16 actions each. RELIVE_LEROBOT_PYTHON names the Python of an environment that
has LeRobot 0.4.4 and TorchCodec. Its `DataLoader` reads the data set's own videos, with a worker
for each core, or with none on one core. LeRobot gives float32 images with channels first. relive
gives uint8, which a learner converts on its GPU, and has a further line for converting on the CPU.
Bare decoding is simplejpeg on as many of the same files, into an array that it reuses. Error is
over every pixel of every video. For the read from disk, all of a mapped buffer is dropped from the
system's cache before each batch, whose own bytes are its JPEG files and its other arrays. Linux
only.
"""

import ctypes
import itertools
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import relive
from benchmarks.harness import medians, seconds
from benchmarks.report import RELIVE, Result, Target, at_most, faster, within
from relive.steps import jpeg_bytes

BATCH, CHUNK = 32, 16
DATA_VARIABLE, PYTHON_VARIABLE = "RELIVE_ROBOT_DATA", "RELIVE_LEROBOT_PYTHON"
LEAST_DECIBELS = 38

Timer = Callable[[], float]


def run(quick: bool) -> Iterator[Result]:
    if not {DATA_VARIABLE, PYTHON_VARIABLE} <= os.environ.keys():
        print(f"Not run: set {DATA_VARIABLE} and {PYTHON_VARIABLE}. See --method.", file=sys.stderr)
        return
    root = Path(os.environ[DATA_VARIABLE])
    with warnings.catch_warnings(action="ignore", category=relive.DataWarning):
        buffer = relive.read(root, transitions=False, seed=0)
    buffer.resize(len(buffer))  # A mapped copy needs a capacity.
    yield from speed(buffer, root, rounds=1 if quick else 3)
    yield from room(buffer, root)
    yield from_disk(buffer, rounds=5 if quick else 15)


def cameras(buffer: relive.ReplayBuffer) -> list[str]:
    return [name for name, field in buffer.fields.items() if field.compress == "jpeg"]


def draw(buffer: relive.ReplayBuffer) -> relive.Batch:
    return buffer.sample(BATCH, replace=False, offsets={"action": range(CHUNK)})


def speed(buffer: relive.ReplayBuffer, root: Path, rounds: int) -> Iterator[Result]:
    every_core = sorted(os.sched_getaffinity(0))
    one_core = every_core[:1]
    ours = partial(draw, buffer)

    def as_floats() -> list[np.ndarray]:
        batch = ours()
        images = (np.moveaxis(batch[name], -1, 1) for name in cameras(buffer))
        return [np.multiply(each, np.float32(1 / 255), order="C") for each in images]

    def compare(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
        for timer in timers.values():
            timer()
        return {name: 1e3 * time for name, time in medians(timers, rounds).items()}

    work = f"A batch of {BATCH} with a camera and {CHUNK} actions"
    with lerobot(root) as theirs:
        # Workers are forked before their parent opens a video, which they could not share.
        for cores in (every_core, one_core):
            timers = {RELIVE: on(cores, ours), "floats": on(cores, as_floats)}
            figures = compare({**timers, "LeRobot": partial(theirs, cores)}, rounds)
            floats = figures.pop("floats")
            label = f"{work}, {len(cores)} core{'s' * (len(cores) > 1)}"
            yield Result(label, "ms", figures, faster(5))
            yield Result("The same, as float32, channels first", "ms", figures | {RELIVE: floats})
    timers = {RELIVE: on(one_core, ours), "bare decoding": on(one_core, bare_decoding(buffer))}
    figures = compare({**timers, "every core": on(every_core, ours)}, 7 * rounds)
    in_parallel = figures.pop("every core")
    yield Result(f"{work}, 1 core", "ms", figures, within(1.2))
    yield Result(f"The same, relive on {len(every_core)}", "ms", figures | {RELIVE: in_parallel})


def on(cores: list[int], call: Callable[[], object]) -> Timer:
    def timer() -> float:
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores)
        try:
            return seconds(call, 2) / 2
        finally:
            os.sched_setaffinity(0, before)

    return timer


@contextmanager
def lerobot(root: Path) -> Iterator[Callable[[list[int]], float]]:
    script, pipe = Path(__file__).with_name("lerobot_loader.py"), subprocess.PIPE
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        command = [os.environ[PYTHON_VARIABLE], "-I", script, root, scratch, str(BATCH), str(CHUNK)]
        variables = os.environ | offline | {"HF_HOME": scratch}
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=variables) as child:

            def time_on(cores: list[int]) -> float:
                print(*cores, file=child.stdin, flush=True)
                return float(child.stdout.readline())

            yield time_on


def bare_decoding(buffer: relive.ReplayBuffer) -> Callable[[], None]:
    import simplejpeg

    rng = np.random.default_rng(0)
    files = [jpeg_bytes(buffer, name, buffer.ids) for name in cameras(buffer)]
    outputs = [np.empty((BATCH, *buffer.fields[name].shape), np.uint8) for name in cameras(buffer)]

    def decode() -> None:
        rows = rng.choice(len(buffer), BATCH, replace=False)
        for camera, output in zip(files, outputs, strict=True):
            for file, image in zip(camera[rows], output, strict=True):
                simplejpeg.decode_jpeg(file, buffer=image)

    return decode


def room(buffer: relive.ReplayBuffer, root: Path) -> Iterator[Result]:
    import av

    raw = video = squared_error = 0
    for name in cameras(buffer):
        camera = name.rpartition(".")[2]
        paths = sorted(root.glob(f"videos/**/*.{camera}/**/*.mp4"))
        video += sum(path.stat().st_size for path in paths)
        frames = itertools.chain.from_iterable(av.open(path).decode(video=0) for path in paths)
        for step, frame in zip(buffer.ids, frames, strict=True):
            kept = buffer.get(step, fields=[name])[name]
            error = np.subtract(kept, frame.to_ndarray(format="rgb24"), dtype=np.float32)
            raw, squared_error = raw + kept.nbytes, squared_error + float(np.vdot(error, error))
    decibels = 10 * np.log10(255**2 * raw / squared_error)
    if decibels < LEAST_DECIBELS:
        raise RuntimeError(f"The frames read back at only {decibels:.1f} dB.")
    sizes = {RELIVE: buffer.nbytes, "raw frames": raw, "the videos": video}
    figures = {name: size / len(buffer) / 1e3 for name, size in sizes.items()}
    target = Target("20x smaller", ratio=20, peer="raw frames")
    yield Result(f"Room for a step, at {decibels:.1f} dB", "kB", figures, target)


def from_disk(buffer: relive.ReplayBuffer, rounds: int) -> Result:
    others = [name for name in buffer.fields if name not in cameras(buffer)]
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        buffer.save(Path(scratch, "saved"))
        mapped = relive.load(Path(scratch, "saved"), path=Path(scratch, "mapped"))
        draw(mapped)
        for _ in range(rounds):
            drop_from_cache(mapped.path)
            before = bytes_read()
            batch = draw(mapped)
            read = bytes_read() - before
            files = [
                file for name in cameras(buffer) for file in jpeg_bytes(buffer, name, batch.ids)
            ]
            own = sum(map(len, files)) + sum(batch[name].nbytes for name in others)
            ratios.append(read / own)
    if min(ratios) < 0.9:
        raise RuntimeError("The buffer stayed in memory. Set TMPDIR to a folder on a disk.")
    unit = "x its bytes"
    figures = {RELIVE: statistics.median(ratios)}
    return Result("Read from disk by a batch", unit, figures, at_most(2, unit))


def drop_from_cache(folder: Path) -> None:
    """The system keeps a page that this process has mapped, so that is undone first."""
    madvise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text().splitlines():
        if f"{folder.resolve()}/" in line:
            start, stop = (int(address, 16) for address in line.split()[0].split("-"))
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read() -> int:
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["read_bytes"])
