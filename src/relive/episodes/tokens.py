"""Episodes as padded or packed token arrays for a trainer."""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relive._arguments import whole
from relive.episodes.episode import Episode, Group
from relive.episodes.values import check_tokens, model_fields
from relive.errors import ArgumentError, FieldError

Arrays = dict[str, NDArray[Any]]

_DTYPES = {"token_ids": np.int64, "loss_mask": np.int64, "logprobs": np.float32}


def collate(
    episodes: Iterable[Episode] | Iterable[Group],
    *,
    pad_id: int = 0,
    fields: Sequence[str] = (),
    pack: int | None = None,
) -> dict[str, NDArray[Any]]:
    """Turn the steps' `token_ids` into rows of tokens, padded on the right.

    A turn joins the sequence before it only if that is a true prefix of it. Steps without
    `token_ids` are passed over. A turn without `loss_mask` trains all of its new tokens, and one
    without `logprobs` has zeros, unless `fields` names them.

    Args:
        episodes: Episodes, or groups of them.
        pad_id: The token that fills a short row.
        fields: More step keys to give, as float32. A list has a value for each token, and a number
            goes to all of its turn's trained tokens.
        pack: Fill rows of at most this many tokens with whole sequences. By default each sequence
            has a row of its own.

    Returns:
        `token_ids`, `attention_mask`, `loss_mask` (int64) and `logprobs` (float32), each of shape
        `(rows, longest)`, and `episode`, each row's index among the episodes. Groups add
        `advantages`, for each token. With `pack`, `position_ids` take the place of
        `attention_mask`, no sequence's first token is trained, and `episode` is for each token,
        with -1 for padding.

    Raises:
        FieldError: A turn with trained tokens lacks one of `fields`, or its lengths differ.
        ArgumentError: A sequence is longer than `pack`, or no step has tokens.
    """
    if not isinstance(pad_id, numbers.Integral):
        raise ArgumentError(
            f"pad_id must be a token's id, such as eos_token_id, not {pad_id!r:.60}."
        )
    longest = math.inf if pack is None else whole("pack", pack, 1, math.inf)
    members, advantages = _members(list(episodes))
    _check_fields(fields, advantages is not None)
    sequences, sources = [], []
    for index, episode in enumerate(members):
        for sequence in _sequences(episode, f"episodes[{index}]", fields):
            if (length := len(sequence["token_ids"])) > longest:
                raise ArgumentError(
                    f"Episode {episode.id!r} (episodes[{index}]) has a sequence of {length} "
                    f"tokens, which cannot fit in pack={pack}. Raise pack, or leave it out."
                )
            if advantages is not None:
                sequence["advantages"] = np.full(length, advantages[index])
            sequences.append(sequence)
            sources.append(index)
    if members and not sequences:
        raise ArgumentError("No step of these episodes has tokens. Store them under 'token_ids'.")
    more = [*fields, *([] if advantages is None else ["advantages"])]
    dtypes = _DTYPES | {name: np.float32 for name in more if name not in _DTYPES}
    if pack is None:
        return _padded(sequences, sources, dtypes, pad_id)
    return _packed(sequences, sources, dtypes, pad_id, pack)


def _members(items: list[Any]) -> tuple[list[Episode], list[float] | None]:
    """The episodes and, if they came in groups, their advantages."""
    kind = Group if items and isinstance(items[0], Group) else Episode
    for index, item in enumerate(items):
        if not isinstance(item, kind):
            raise ArgumentError(
                f"collate takes episodes or else groups, but item {index} is a "
                f"{type(item).__name__}."
            )
    if kind is Episode:
        return items, None
    advantages = [advantage for group in items for advantage in group.advantages]
    return [episode for group in items for episode in group], advantages


def _check_fields(fields: object, has_advantages: bool) -> None:
    if not isinstance(fields, list | tuple) or not all(isinstance(it, str) for it in fields):
        raise ArgumentError(
            f"fields must be a list of step keys such as ['ref_logprobs'], not {fields!r:.60}."
        )
    made = ["attention_mask", "position_ids", "episode", *["advantages"] * has_advantages]
    if taken := [name for name in fields if name in made]:
        raise ArgumentError(f"collate makes {taken[0]!r} itself. Leave it out of fields.")


def _padded(
    sequences: list[Arrays], sources: list[int], dtypes: dict[str, Any], pad_id: int
) -> Arrays:
    for sequence in sequences:
        sequence["attention_mask"] = np.ones_like(sequence["token_ids"])
    dtypes = {"token_ids": np.int64, "attention_mask": np.int64} | dtypes
    batch = _stacked([[sequence] for sequence in sequences], dtypes, {"token_ids": pad_id})
    return batch | {"episode": np.array(sources, np.int64)}


def _packed(
    sequences: list[Arrays], sources: list[int], dtypes: dict[str, Any], pad_id: int, width: int
) -> Arrays:
    lengths = [len(sequence["token_ids"]) for sequence in sequences]
    for sequence, source, length in zip(sequences, sources, lengths, strict=True):
        sequence["loss_mask"][0] = 0  # It would be predicted from the sequence before.
        sequence.update(position_ids=np.arange(length), episode=np.full(length, source))
    rows = [[sequences[index] for index in row] for row in _first_fit_decreasing(lengths, width)]
    dtypes = dtypes | {"position_ids": np.int64, "episode": np.int64}
    return _stacked(rows, dtypes, {"token_ids": pad_id, "episode": -1})


def _first_fit_decreasing(lengths: list[int], width: int) -> list[list[int]]:
    """Indices into `lengths`, in rows that each add up to `width` at most."""
    rows: dict[int, list[int]] = {}
    used = np.zeros(len(lengths), np.int64)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        row = int(np.argmax(used[: len(rows) + 1] + lengths[index] <= width))
        used[row] += lengths[index]
        rows.setdefault(row, []).append(index)
    return sorted(map(sorted, rows.values()))


def _stacked(rows: list[list[Arrays]], dtypes: dict[str, Any], padding: dict[str, int]) -> Arrays:
    lengths = [sum(len(sequence["token_ids"]) for sequence in row) for row in rows]
    shape = len(rows), max(lengths, default=0)
    batch = {name: np.full(shape, padding.get(name, 0), dtype) for name, dtype in dtypes.items()}
    for name, array in batch.items():
        for index, row in enumerate(rows):
            array[index, : lengths[index]] = np.concatenate([sequence[name] for sequence in row])
    return batch


def _sequences(episode: Episode, path: str, fields: Sequence[str]) -> Iterator[Arrays]:
    sequence: Arrays = {}
    for index, step in enumerate(episode.steps):
        step, place = model_fields(step) or step, f"{path}.steps[{index}]"
        if step.get("token_ids") is None or not len(step["token_ids"]):
            continue
        turn = _turn(step, place)
        if sequence and not _is_true_prefix(sequence["token_ids"], turn["token_ids"]):
            yield sequence
            sequence = {}
        # A token keeps the values of the turn that sampled it.
        earlier = np.zeros(0, np.int64)
        if sequence:
            was_trained = sequence["loss_mask"] != 0
            is_claimed = turn["loss_mask"][: len(was_trained)] != 0
            earlier = np.flatnonzero(was_trained | ~is_claimed | (step.get("loss_mask") is None))
        trained = turn["loss_mask"] != 0
        trained[earlier] = False
        for name in fields:
            values = _per_token(step.get(name), trained, f"{place}.{name}", episode.id)
            turn.setdefault(name, values)
        for name, values in sequence.items():
            turn[name][earlier] = values[earlier]
        sequence = turn
    if sequence:
        yield sequence


def _turn(step: dict[str, Any], path: str) -> Arrays:
    check_tokens(step, path)
    token_ids = np.array(step["token_ids"], np.int64)
    mask, logprobs = step.get("loss_mask"), step.get("logprobs")
    mask = np.ones_like(token_ids) if mask is None else np.asarray(mask)
    if ((mask != 0) & (mask != 1)).any():
        raise FieldError(
            f"{path}.loss_mask must hold only 0 and 1. For labels, use labels != -100."
        )
    logprobs = np.zeros(len(token_ids)) if logprobs is None else _none_as_zero(logprobs)
    return {
        "token_ids": token_ids,
        "loss_mask": mask.astype(np.int64),
        "logprobs": np.array(logprobs, np.float32),
    }


def _per_token(given: Any, trained: NDArray[np.bool_], path: str, id: object) -> NDArray[Any]:
    if given is None and trained.any():
        raise FieldError(
            f"{path} is missing, though that turn of episode {id!r} has trained tokens. "
            "Store it with every such turn, or leave it out of fields."
        )
    try:
        values = np.asarray(0 if given is None else _none_as_zero(given))
    except ValueError:  # ragged
        values = np.asarray(None)
    if values.dtype.kind not in "biuf" or values.shape not in ((), trained.shape):
        raise FieldError(
            f"{path} must be a number, or a flat list with one for each of the turn's "
            f"{len(trained)} tokens, not {given!r:.60}."
        )
    return np.array(values if values.ndim else np.where(trained, values, 0), np.float32)


def _none_as_zero(values: Any) -> Any:
    """Inference servers give None for the tokens that they did not score."""
    return [0.0 if it is None else it for it in values] if isinstance(values, list) else values


def _is_true_prefix(shorter: NDArray[np.int64], longer: NDArray[np.int64]) -> bool:
    return len(shorter) < len(longer) and np.array_equal(shorter, longer[: len(shorter)])
