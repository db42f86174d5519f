"""Plain words as a filter, and the passage of an episode that a filter found."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from relive.episodes import Episode, EpisodeStore
from relive.viewer._store import transcript
from relive.viewer._text import excerpt
from relive.viewer._urls import both

_WORDS = re.compile(r'["“”]([^"“”]*)(?:["“”]|$)|(\S+)')
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"


def with_words(where: str, words: str) -> str:
    """The filter `where`, narrowed to episodes that hold every word or quoted phrase."""
    found = dict.fromkeys(phrase or word for phrase, word in _WORDS.findall(words))
    tests = [_holds(word) for word in found if word]
    return both(where, " and ".join(tests)) if tests else where


def _holds(word: str) -> str:
    """The filter for a word, however it is stored.

    Keyboards and models differ in their apostrophes, and a tool's arguments are JSON text, whose
    escapes the transcript does not show.
    """
    forms = [word, *(re.sub(f"[{_APOSTROPHES}]", mark, word) for mark in _APOSTROPHES)]
    forms += [json.dumps(form)[1:-1] for form in forms]
    tests = [f"steps.contains({form!r}, ignore_case=True)" for form in dict.fromkeys(forms)]
    return f"({' or '.join(tests)})" if len(tests) > 1 else tests[0]


def marks(where: str) -> re.Pattern[str] | None:
    """The pattern of the texts and tools that this filter looks for in the steps."""
    words = sorted({word for test in _step_tests(where) for word in _sought(test)} - {""}, key=len)
    return re.compile("|".join(map(re.escape, words[::-1])), re.IGNORECASE) if words else None


@dataclass(frozen=True)
class Match:
    turn: transcript.Turn
    text: str


def matches(store: EpisodeStore, episodes: list[Episode], where: str) -> dict[object, Match]:
    """By id, the turn that best shows why each episode passed the filter."""
    if not (episodes and _step_tests(where)):
        return {}
    passing: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for episode_id, step in store.steps(both(where, f"id in {[e.id for e in episodes]!r}")):
        passing[episode_id].append(step)
    pattern = marks(where)
    found = ((e.id, _match(e, _places(passing[e.id], e), pattern)) for e in episodes)
    return {episode_id: match for episode_id, match in found if match}


def _match(episode: Episode, passing: set[int], pattern: re.Pattern[str] | None) -> Match | None:
    best, best_rank = None, (False, 0, True)
    for turn in transcript.with_results(transcript.of(episode)):
        text = " ".join(turn.texts())
        words = {word.lower() for word in pattern.findall(text)} if pattern else ()
        # A system prompt names everything, so another turn tells more.
        rank = (turn.step in passing, len(words), turn.kind != "system")
        if rank > best_rank:
            best, best_rank = Match(turn, excerpt(text, pattern)), rank
    return best


def _places(steps: list[dict[str, Any]], episode: Episode) -> set[int]:
    """Where the episode has these steps, unless they are all that it has."""
    wanted = steps[::-1]
    places = set()
    for place, step in enumerate(episode.steps if len(wanted) < episode.length else ()):
        if wanted and transcript.same([step], wanted[-1:]):
            places.add(place)
            wanted.pop()
    return places


def _step_tests(where: str) -> list[ast.expr]:
    """The parts of a filter that ask for something to be in the steps."""
    try:
        tests = _affirmed(ast.parse(f"({where}\n)", mode="eval").body)
        return [test for test in tests if any(map(_is_steps, ast.walk(test)))]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _is_steps(node: ast.AST) -> bool:
    return getattr(node, "id", getattr(node, "attr", None)) == "steps"


def _affirmed(node: ast.expr) -> Iterator[ast.expr]:
    """The tests that `and` and `or` join, without those under a `not`."""
    match node:
        case ast.BoolOp(values=parts):
            for part in parts:
                yield from _affirmed(part)
        case ast.BinOp(left=left, right=right):
            yield from (*_affirmed(left), *_affirmed(right))
        case ast.UnaryOp():
            pass
        case _:
            yield node


def _sought(test: ast.expr) -> Iterator[str]:
    match test:
        case (
            ast.Call(func=ast.Attribute(attr="contains"), args=[ast.Constant(str(text)), *_])
            | ast.Compare(left=ast.Constant(str(text)), ops=[ast.In()])
            | ast.Compare(ast.Attribute(attr="name"), [ast.Eq()], [ast.Constant(str(text))])
        ):
            yield text
        case ast.Call(func=ast.Attribute(attr="any"), args=[inner]):
            for part in _affirmed(inner):
                yield from _sought(part)
