"""LeRobot's data sets, read (v2 and v3) and written (v3.0) without LeRobot."""

from relive.formats.entries import StepFormat
from relive.formats.steps.lerobot import reading, writing
from relive.formats.steps.lerobot.folder import is_download

FORMAT = StepFormat(
    "lerobot",
    lambda probe: is_download(probe.source.path),
    reading.read,
    writing.write,
    ("fps", "task", "robot_type", "videos"),
    is_folder=is_download,
    count=reading.count,
)
