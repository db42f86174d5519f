"""Small LeRobot data sets, laid out by hand, in which every frame shows which row it is."""

import io
import json

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from relive.formats.steps.lerobot.forks import open_video

FPS, LENGTHS, TASKS = 10, (5, 7, 4), ("Pick up the cube.", "Wirf den Würfel.")
TOP, WRIST = "observation.images.top", "observation.images.wrist"
EPISODE = np.repeat(range(len(LENGTHS)), LENGTHS)
STARTS = np.cumsum([0, *LENGTHS]).tolist()
STATE = np.arange(len(EPISODE) * 3, dtype=np.float32).reshape(-1, 3)
ACTION = -STATE[:, :2]


def picture(number, camera=TOP):
    """Red counts the rows, and blue tells the cameras apart."""
    return np.full((64, 96, 3), (20 + 12 * number, 128, 60 if camera == TOP else 190), np.uint8)


def shown(images):
    return np.rint((images[..., 0].mean(axis=(-2, -1)) - 20) / 12).astype(int).tolist()


def encode(path, images, codec="libx264", fps=FPS, every=2, ticks=None, options=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_video(av, path, "w", options=options or {}) as container:
        stream = container.add_stream(codec, fps, {"g": str(every), "crf": "10"})
        stream.height, stream.width = images[0].shape[:2]
        for tick, image in zip(ticks or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def png(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": "frame.png"}


def save(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def video(root, camera, number):
    """The video of an episode in v2.1, or a file of videos in v3.0."""
    if (root / "meta/tasks.jsonl").exists():
        return root / f"videos/chunk-000/{camera}/episode_{number:06d}.mp4"
    return root / f"videos/{camera}/chunk-000/file-{number:03d}.mp4"


def edit_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def data_set(root, version="v3.0", kind="video", cameras=(TOP, WRIST), codec="libx264", **columns):
    """In v3.0 the first two episodes share their files. The task changes with each episode."""
    index = np.arange(len(EPISODE))
    frame = index - np.take(STARTS, EPISODE)
    rows = {
        "observation.state": pa.FixedSizeListArray.from_arrays(STATE.ravel(), 3),
        "action": ACTION.tolist(),
        "timestamp": (frame / FPS).astype(np.float32),
        "frame_index": frame,
        "episode_index": EPISODE,
        "index": index,
        "task_index": EPISODE % 2,
    }
    if kind == "image":
        rows |= {camera: [png(picture(row, camera)) for row in index] for camera in cameras}
    table, is_v2 = pa.table(rows | columns), version < "v3"
    (root / "meta").mkdir(parents=True)
    features = {name: {"dtype": "float32", "shape": [1], "names": None} for name in rows}
    features["action"] = {"dtype": "float32", "shape": [2], "names": {"motors": ["x", "y"]}}
    features |= {name: {"dtype": kind, "shape": [64, 96, 3]} for name in cameras}
    v2 = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    v3 = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    info = {"codebase_version": version, "fps": FPS, "robot_type": "arm", "features": features}
    info |= {"total_episodes": len(LENGTHS), "chunks_size": 1000, "video_path": v2 if is_v2 else v3}
    (root / "meta/info.json").write_text(json.dumps(info))

    files = [[0], [1], [2]] if is_v2 else [[0, 1], [2]]
    episodes = [{"episode_index": n, "length": length} for n, length in enumerate(LENGTHS)]
    if is_v2:
        tasks = [{"task_index": number, "task": task} for number, task in enumerate(TASKS)]
        for name, lines in {"tasks": tasks, "episodes": episodes}.items():
            (root / f"meta/{name}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
    for number, together in enumerate(files):
        first, stop = STARTS[together[0]], STARTS[together[-1] + 1]
        name = f"episode_{number:06d}" if is_v2 else f"file-{number:03d}"
        save(root / f"data/chunk-000/{name}.parquet", table.slice(first, stop - first))
        for camera in cameras if kind == "video" else ():
            images = [picture(row, camera) for row in range(first, stop)]
            encode(video(root, camera, number), images, codec)
            for episode in together:
                episodes[episode] |= {
                    f"videos/{camera}/chunk_index": 0,
                    f"videos/{camera}/file_index": number,
                    f"videos/{camera}/from_timestamp": (STARTS[episode] - first) / FPS,
                    f"videos/{camera}/to_timestamp": (STARTS[episode + 1] - first) / FPS,
                }
    if not is_v2:
        pd.DataFrame({"task_index": [0, 1]}, TASKS).to_parquet(root / "meta/tasks.parquet")
        save(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(episodes))
    return root
