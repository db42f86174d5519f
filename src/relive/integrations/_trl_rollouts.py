"""Between the padded tensors that `GRPOTrainer` trains on and the steps of an `EpisodeStore`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

Step = dict[str, Any]

# A batch's log-probabilities, by their names in a step.
LOGPROBS = {
    "logprobs": "old_per_token_logps",
    "ref_logprobs": "ref_per_token_logps",
    "sampling_logprobs": "sampling_per_token_logps",
}
KNOWN_KEYS = {
    *("prompt_ids", "prompt_mask", "completion_ids", "completion_mask", "tool_mask"),
    *("advantages", "num_items_in_batch", *LOGPROBS.values()),
}


def steps_of(batch: Mapping[str, Any], lengths: Sequence[int]) -> list[Step]:
    """Each row without its padding. `lengths` are the completions', which a mask may hide."""
    arrays = {
        key: (value.float() if value.is_floating_point() else value).numpy(force=True)
        for key, value in batch.items()
    }
    per_token = {name: arrays[key] for name, key in LOGPROBS.items() if key in arrays}
    loss_mask = arrays["completion_mask"] * arrays.get("tool_mask", 1)
    per_token["loss_mask"] = loss_mask.astype(np.int8)
    steps = []
    for row, length in enumerate(lengths):
        prompt = arrays["prompt_ids"][row][arrays["prompt_mask"][row] != 0]
        step = {
            "token_ids": np.concatenate([prompt, arrays["completion_ids"][row, :length]]),
            "prompt_length": len(prompt),
            "advantage": float(arrays["advantages"][row]),
        }
        for name, values in per_token.items():
            step[name] = np.concatenate([np.zeros(len(prompt), values.dtype), values[row, :length]])
        steps.append(step)
    return steps


def batch_of(
    steps: Sequence[Step], like: Mapping[str, Any], pad_id: int, multiple: int
) -> dict[str, Any]:
    """The inverse of `steps_of`, no narrower than the batch `like`, and on its device."""
    starts = np.array([step["prompt_length"] for step in steps])
    lengths = np.array([len(step["token_ids"]) for step in steps]) - starts
    left, right = (
        -(-max(int(needed.max()), like[key].shape[1]) // multiple) * multiple
        for needed, key in ((starts, "prompt_ids"), (lengths, "completion_ids"))
    )
    places = np.arange(-left, right)
    filled = (places >= -starts[:, None]) & (places < lengths[:, None])

    def aligned(name: str, padding: int = 0) -> Any:
        values = np.concatenate([step[name] for step in steps])
        rows = np.full(filled.shape, padding, values.dtype)
        rows[filled] = values
        return rows

    token_ids, loss_mask = aligned("token_ids", pad_id), aligned("loss_mask")[:, left:]
    arrays = {
        "prompt_ids": token_ids[:, :left],
        "prompt_mask": filled[:, :left],
        "completion_ids": token_ids[:, left:],
        # TRL hides the whole of a completion that it leaves out for being cut off.
        "completion_mask": filled[:, left:] & loss_mask.any(axis=1, keepdims=True),
        "tool_mask": loss_mask,
        "advantages": np.array([step["advantage"] for step in steps]),
        **{key: aligned(name)[:, left:] for name, key in LOGPROBS.items() if key in like},
    }
    return {
        key: torch.tensor(array).to(like.get(key, like["completion_mask"]))
        for key, array in arrays.items()
    }


def text_of(prompt: Any, completion: Any) -> Step:
    """A step's text, under the names that the exporters and the viewer know."""
    if isinstance(prompt, str):
        return {"observation": prompt, "action": completion}
    return {"messages": [*prompt, *completion]}
