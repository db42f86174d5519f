"""ALOHA's recordings: an HDF5 file for each episode, with `action` and `observations/qpos`."""

import io

import numpy as np

from relive._extras import require
from relive.formats.entries import StepFormat
from relive.formats.files.hdf5 import hdf5_tree, open_hdf5
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Array, Table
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
            if len(frames) and frames.ndim <= 2 and frames[0].tobytes().startswith(b"\xff\xd8\xff"):
                cameras[name] = _decoded(frames)
                arrays.pop("compress_len", None)
    return [table_of(arrays, str(source), options, report, is_episode=True)]


def _decoded(frames: Array) -> Array:
    """OpenCV encoded them, and takes the channels to be in the reverse of Pillow's order."""
    image = require("PIL.Image", "hdf5")
    pixels = np.stack([image.open(io.BytesIO(f.tobytes()), formats=["JPEG"]) for f in frames])
    return pixels[..., ::-1] if pixels.ndim == 4 else pixels


def count(probe: Probe, options: Options) -> int:
    with open_hdf5(probe.source) as file:
        return len(file["action"])


FORMAT = StepFormat("aloha", claims, read, count=count)
