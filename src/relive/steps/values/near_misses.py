"""Warning of a field that was probably meant to have one of the names that mean something."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from relive._warnings import listener, warn
from relive.errors import DataWarning

_SYNONYMS = {
    "reward": "reward rew nextreward",
    "terminated": "terminated terminal termination isterminal isterminated nextterminated",
    "truncated": "truncated trunc truncation timeout istruncated timelimittruncated nexttruncated",
    "done": "done isdone nextdone notdone",
}
"""What other libraries call these, as `_stem` writes it."""
_MEANING_OF = {synonym: name for name, listed in _SYNONYMS.items() for synonym in listed.split()}
_OBSERVATIONS = ("obs", "observation", "observations", "state", "states")

_ENDS_NOTHING = "so it ends no episode"
_UNUSED = {
    "reward": "so no return is computed from it. Name it 'reward'",
    "terminated": f"{_ENDS_NOTHING}. Name the flag of a termination 'terminated'",
    "truncated": f"{_ENDS_NOTHING}. Name the flag of a time limit 'truncated'",
    "done": f"{_ENDS_NOTHING}. Give the flags 'terminated' and 'truncated', or else 'done'",
}


def warn_of_near_misses(
    fields: Mapping[str, Any], *, pairs: bool = True, prioritized: bool = False
) -> None:
    """Warn once of each such field. `pairs` says whether `next_x` means something too."""
    for message in _near_misses(fields, pairs, prioritized):
        if tell := listener.get():
            tell(message)
        else:
            warn(message, DataWarning)


def _near_misses(fields: Mapping[str, Any], pairs: bool, prioritized: bool) -> Iterator[str]:
    if prioritized and "priorities" in fields:
        yield "'priorities' is stored as plain data, so it weighs no draw. A write takes priority=."
    present = set(fields)
    if "terminated" in fields:
        present.add("done")
    if {"done", "truncated"} <= present:
        present.add("terminated")
    for name, node in fields.items():
        if name in _SYNONYMS or (name.startswith("next_") and name[5:] in fields):
            continue
        if name == "next" and isinstance(node, dict):
            right = [key if key in _SYNONYMS else f"next_{key}" for key in node]
            if not present.issuperset(right):
                yield (
                    "The dict 'next' is stored as plain data, so it gives no reward and ends no "
                    f"episode. Write its parts as the fields {right}, in place of any flags "
                    "beside it, which TorchRL takes from the step before."
                )
        elif (meaning := _meaning(name)) is not None:
            if meaning not in present:
                yield f"'{name}' is stored as plain data, {_UNUSED[meaning]}."
        elif pairs and (own := _followed(name, fields)) and f"next_{own}" not in present:
            yield (
                f"'{name}' is stored as plain data, and not as the next step's '{own}', which "
                f"n_step and the check for resets need. Name it 'next_{own}'."
            )


def _stem(name: str) -> str:
    """A name without its case, punctuation and plural."""
    return re.sub(r"[\W_]", "", name.casefold()).removesuffix("s")


def _meaning(name: str) -> str | None:
    """The name with a meaning that this is another word for, or a misspelling of."""
    stem = _stem(name)
    misspelt = get_close_matches(stem, ["reward", "terminated", "truncated"], 1, 0.82)
    # A name such as reward_2 is spelt as it was meant.
    return _MEANING_OF.get(stem) or next((word for word in misspelt if word not in stem), None)


def _followed(name: str, fields: Mapping[str, Any]) -> str | None:
    """The field whose next value this one seems to hold."""
    stem = _stem(name)
    for own in fields:
        if stem in (_stem(f"next{own}"), _stem(f"{own}next")):
            return own
    for word in _OBSERVATIONS:
        if stem in map(_stem, (f"next{word}", f"{word}next", f"new{word}", f"{word}prime")):
            return next((own for own in (word, *_OBSERVATIONS) if own in fields), word)
    return None
