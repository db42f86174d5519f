"""Episodes as padded token arrays for a trainer."""

import numbers
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relive.episodes.episode import Episode
from relive.episodes.values import check_tokens, model_fields
from relive.errors import ArgumentError, FieldError


class _Sequence(NamedTuple):
    token_ids: NDArray[np.int64]
    loss_mask: NDArray[np.int64]
    logprobs: NDArray[np.float32]


def collate(episodes: Iterable[Episode], *, pad_id: int = 0) -> dict[str, NDArray[Any]]:
    """The episodes' turns as rows of tokens, padded on the right.

    Gives `token_ids`, `attention_mask`, `loss_mask` (int64) and `logprobs` (float32), each
    `(rows, longest)`, and `episode`, `(rows,)`: each row's index in `episodes`. A turn joins the
    row before only if that row is a true prefix of it. Steps without `token_ids` are passed over.
    A turn without `loss_mask` counts all of its new tokens, and one without `logprobs` has zeros.
    """
    if not isinstance(pad_id, numbers.Integral):
        raise ArgumentError(
            f"pad_id must be a token's id, such as eos_token_id, not {pad_id!r:.60}."
        )
    rows: list[_Sequence] = []
    sources, index = [], -1
    for index, episode in enumerate(episodes):
        if not isinstance(episode, Episode):
            raise ArgumentError(
                f"collate takes episodes, but item {index} is a {type(episode).__name__}. "
                "For groups, pass [episode for group in groups for episode in group]."
            )
        for row in _sequences(episode, f"episodes[{index}]"):
            rows.append(row)
            sources.append(index)
    if index >= 0 and not rows:
        raise ArgumentError("No step of these episodes has tokens. Store them under 'token_ids'.")
    lengths = np.array([len(row.token_ids) for row in rows], dtype=np.int64)
    filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
    batch: dict[str, NDArray[Any]] = {
        "token_ids": np.full(filled.shape, pad_id, np.int64),
        "attention_mask": filled.astype(np.int64),
        "loss_mask": np.zeros(filled.shape, np.int64),
        "logprobs": np.zeros(filled.shape, np.float32),
        "episode": np.array(sources, np.int64),
    }
    for index, row in enumerate(rows):
        for name, values in row._asdict().items():
            batch[name][index, : len(values)] = values
    return batch


def _sequences(episode: Episode, path: str) -> Iterator[_Sequence]:
    row = None
    for index, step in enumerate(episode.steps):
        step = model_fields(step) or step
        if step.get("token_ids") is None or not len(step["token_ids"]):
            continue
        check_tokens(step, f"{path}.steps[{index}]")
        turn = _turn(step, f"{path}.steps[{index}]")
        if row is not None and _is_true_prefix(row.token_ids, turn.token_ids):
            known = len(row.token_ids)
            # A token keeps the log-probability of the turn that sampled it.
            earlier = row.loss_mask.astype(bool) | ~turn.loss_mask[:known].astype(bool)
            earlier |= step.get("loss_mask") is None
            turn.loss_mask[:known][earlier] = row.loss_mask[earlier]
            turn.logprobs[:known][earlier] = row.logprobs[earlier]
        elif row is not None:
            yield row
        row = turn
    if row is not None:
        yield row


def _turn(step: dict[str, Any], path: str) -> _Sequence:
    token_ids = np.array(step["token_ids"], np.int64)
    mask, logprobs = step.get("loss_mask"), step.get("logprobs")
    mask = np.ones_like(token_ids) if mask is None else np.asarray(mask)
    if ((mask != 0) & (mask != 1)).any():
        raise FieldError(
            f"{path}.loss_mask must hold only 0 and 1. For labels, use labels != -100."
        )
    if isinstance(logprobs, list):
        logprobs = [0.0 if value is None else value for value in logprobs]
    return _Sequence(
        token_ids,
        mask.astype(np.int64),
        np.array(np.zeros(len(token_ids)) if logprobs is None else logprobs, np.float32),
    )


def _is_true_prefix(shorter: NDArray[np.int64], longer: NDArray[np.int64]) -> bool:
    return len(shorter) < len(longer) and np.array_equal(shorter, longer[: len(shorter)])
