"""Small files, and what reading them gives."""

import numpy as np

from relive.formats import read_with_report

HEADER = "episode,step,obs_0,obs_1,action,reward"
ROWS = ["a,0,0.5,1,0,1.5", "a,1,1.5,2,1,-2", "a,2,2.5,3,0,0", "b,0,7.5,4,2,0.25", "b,1,8.5,5,1,9"]
CLEAN = {
    "obs": [[0.5, 1], [1.5, 2], [7.5, 4]],
    "next_obs": [[1.5, 2], [2.5, 3], [8.5, 5]],
    "action": [0, 1, 2],
    "reward": [1.5, -2, 0.25],
    "terminated": [False, True, True],
    "truncated": [False, False, False],
}
DROPPED = (
    "Left out actions in the last rows of episodes: 2. "
    "Left out rewards in the last rows of episodes: 1. "
    "A last row gives only the final observation. To make it a step, pass transitions=False."
)


def listed(value):
    if hasattr(value, "items"):
        return {name: listed(child) for name, child in value.items()}
    return tuple(map(listed, value)) if isinstance(value, tuple) else np.asarray(value).tolist()


def steps(buffer):
    return listed(buffer.get(buffer.ids))


def transitions(source, **options):
    """Each step as text: "0>1", then T if it terminates or X if it is truncated."""
    steps, _ = read_steps(source, **options)
    obs = np.ravel(steps["obs"])
    following = [f">{b:g}" for b in np.ravel(steps.get("next_obs", []))] or [""] * len(obs)
    rows = zip(obs, following, steps["terminated"], steps["truncated"], strict=True)
    return " ".join(f"{a:g}{b}{'T' * t}{'X' * x}" for a, b, t, x in rows)


def lengths(buffer):
    return [episode.size for episode in buffer.episodes]


def read_steps(source, **options):
    """The steps as lists, and all that the report says."""
    buffer, report = read_with_report(source, **options)
    return steps(buffer), " ".join(report.lines())


def saved(folder, *lines, name="log.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
