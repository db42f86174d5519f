"""ALOHA's recordings: an HDF5 file for each episode, with `action` and `observations/qpos`."""

from relive.formats.entries import StepFormat
from relive.formats.files.hdf5 import hdf5_tree, open_hdf5
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Table
from relive.formats.tables.jpeg import is_jpeg, pixels_of
from relive.formats.tables.mapping import FLAGS
from relive.formats.tables.options import Options


def claims(probe: Probe) -> bool:
    marks_ends = any(probe.role(name) in (*FLAGS, "episode") for name in probe.paths)
    return {"action", "observations/qpos"} <= probe.paths and not marks_ends


def read(probe: Probe, options: Options, report: Report) -> list[Table]:
    source = probe.source
    with open_hdf5(source) as file:
        arrays = hdf5_tree(file, report)
        cameras = arrays["observations"].get("images")
        for name, frames in cameras.items() if isinstance(cameras, dict) else ():
            if len(frames) and is_jpeg(frames[0]):
                pixels = pixels_of(frames)  # OpenCV encoded them, with the channels reversed.
                cameras[name] = pixels[..., ::-1] if pixels.ndim == 4 else pixels
                arrays.pop("compress_len", None)
    return [table_of(arrays, str(source), options, report, is_episode=True)]


def count(probe: Probe, options: Options) -> int:
    with open_hdf5(probe.source) as file:
        return len(file["action"])


FORMAT = StepFormat("aloha", claims, read, count=count)
