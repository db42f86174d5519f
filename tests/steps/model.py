"""What a `ReplayBuffer` means, in plain lists and dicts, with no thought for speed."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np


@dataclass(eq=False)
class Episode:
    start: int
    held: list = field(default_factory=list)
    evicted: int = 0


@dataclass
class Step:
    values: dict
    priority: float
    episode: Episode
    cut: bool = False
    following: int | None = None
    """The next step of the same stream, in whatever episode."""


class Model:
    def __init__(self, capacity, max_episodes):
        self.capacity, self.max_episodes = capacity, max_episodes
        self.steps = {}
        self.finished = []
        self.newest = {}
        self.unproven = set()
        self.added = self.sampled = 0
        self.largest_priority = 1.0

    def write(self, stream, values, priority=None):
        id_, episode = self.added, Episode(self.added)
        self.added += 1
        if previous := self.steps.get(self.newest.get(stream)):
            previous.following = id_
            if previous.episode not in self.finished:
                if self._continues(stream, previous, values):
                    episode = previous.episode
                else:
                    self._cut(previous)
        priority = self.largest_priority if priority is None else priority
        self.largest_priority = max(self.largest_priority, priority)
        self.steps[id_] = Step(dict(values), priority, episode)
        self.newest[stream] = id_
        self.unproven.discard(stream)
        episode.held.append(id_)
        if values["terminated"] or values["truncated"]:
            self.finished.append(episode)
        self.resize(self.capacity)
        self._limit_episodes()
        return id_

    def _continues(self, stream, previous, values):
        if "next_obs" in values:
            return np.array_equal(previous.values["next_obs"], values["obs"])
        return stream not in self.unproven

    def _cut(self, step):
        step.cut = True
        self.finished.append(step.episode)

    def end_episode(self, stream):
        step = self.steps.get(self.newest.get(stream))
        if step and step.episode not in self.finished:
            self._cut(step)
            self._limit_episodes()

    def resize(self, capacity):
        self.capacity = capacity
        if capacity:
            self._evict(takewhile(lambda id_: id_ < self.added - capacity, self.steps))

    def clear(self):
        self._evict(self.steps)
        self.largest_priority = 1.0

    def _evict(self, ids):
        for id_ in list(ids):
            episode = self.steps.pop(id_).episode
            episode.held.remove(id_)
            episode.evicted += 1
            if not episode.held and episode in self.finished:
                self.finished.remove(episode)

    def _limit_episodes(self):
        if self.max_episodes and len(self.finished) > self.max_episodes:
            while len(self.finished) > self.max_episodes:
                self._evict(self.finished[0].held)
            earliest = min(episode.start for episode in self.finished)
            for episode in self.open_episodes:
                if episode.held[-1] < earliest:
                    self._evict(episode.held)

    def remove(self, ids):
        for id_ in sorted(self.steps.keys() & set(ids)):
            front = self.steps.pop(id_).episode
            position = front.held.index(id_)
            behind = front.held[position + 1 :]
            back = Episode(behind[0] if behind else -1, behind)
            del front.held[position:]
            for later in behind:
                self.steps[later].episode = back
            self.finished = [back if each is front else each for each in self.finished]
            if front.held:
                self._cut(self.steps[front.held[-1]])
        self.finished = [episode for episode in self.finished if episode.held]
        self._limit_episodes()

    def have_left(self, ids):
        return sum(id_ != -1 and id_ not in self.steps for id_ in ids)

    @property
    def open_episodes(self):
        return {step.episode for step in self.steps.values()} - set(self.finished)

    @property
    def whole_episodes(self):
        return [episode.held for episode in self.finished if not episode.evicted]

    @property
    def complete(self):
        return sorted(id_ for episode in self.finished for id_ in episode.held)

    def window(self, id_, length=None, *, cross_episodes=False):
        """The step and those after it, `length` in all if there are as many."""
        if not cross_episodes:
            held = self.steps[id_].episode.held
            return held[bisect_left(held, id_) :][:length]
        ids = []
        while id_ in self.steps and len(ids) != length:
            ids.append(id_)
            id_ = self.steps[id_].following
        return ids

    def locate(self, id_):
        episode = self.steps[id_].episode
        position = bisect_left(episode.held, id_)
        return episode.start, episode.evicted + position, len(episode.held) - 1 - position

    def shift(self, id_, offset):
        held = self.steps[id_].episode.held
        position = bisect_left(held, id_) + offset
        return held[position] if 0 <= position < len(held) else -1

    def shift_across(self, id_, offset):
        earlier = {step.following: each for each, step in self.steps.items()}
        for _ in range(abs(offset)):
            id_ = self.steps[id_].following if offset > 0 else earlier.get(id_)
            if id_ not in self.steps:
                return -1
        return id_

    def around(self, id_, name, offsets, n_step, pad):
        """One field of the steps at these offsets, and whether each of them is held."""
        if name in ("next_obs", "terminated", "truncated"):
            id_ = self.window(id_, n_step)[-1]
        held, values = self.steps[id_].episode.held, []
        found = [self.shift(id_, offset) for offset in offsets]
        for offset, each in zip(offsets, found, strict=True):
            value = self.steps[held[-(offset > 0)] if each < 0 else each].values[name]
            blank = np.full_like(value, "" if np.asarray(value).dtype == object else 0)
            values.append(blank if each < 0 and pad == "zeros" else value)
        return values, [each >= 0 for each in found]

    def read(self, id_, n_step, gamma):
        """A step's fields, and then its discount and whether it is first and last."""
        step = self.steps[id_]
        window = [self.steps[each].values for each in self.window(id_, n_step)]
        values = dict(step.values)
        for name in {"next_obs", "terminated", "truncated"} & values.keys():
            values[name] = window[-1][name]
        values["reward"] = sum(gamma**k * each["reward"] for k, each in enumerate(window))
        discount = 0 if values["terminated"] else float(np.float32(gamma ** len(window)))
        last = step.cut or step.values["terminated"] or step.values["truncated"]
        return values, (discount, step.episode.start == id_, last)

    def stats(self):
        rewards = {id_: step.values["reward"] for id_, step in self.steps.items()}
        returns = [sum(rewards[id_] for id_ in held) for held in self.whole_episodes]
        return {
            "steps": len(self.steps),
            "episodes": len(returns),
            "steps_in_episodes": sum(map(len, self.whole_episodes)),
            "open_episodes": len(self.open_episodes),
            "cuts": sum(step.cut for step in self.steps.values()),
            "mean_reward": sum(rewards.values()) / len(rewards) if rewards else None,
            "mean_return": sum(returns) / len(returns) if returns else None,
            "added": self.added,
            "sampled": self.sampled,
        }
