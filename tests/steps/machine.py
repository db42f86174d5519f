"""A state machine that holds every kind of `ReplayBuffer` to the plain model."""

import copy
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

import relive
from relive import Field, NotEnoughData, Prioritized, ReplayBuffer, Uniform
from tests.steps.model import Model
from tests.steps.support import episode_ids

GAMMA, ALPHA, BETA = 0.5, 0.5, 0.75


def frames(position, width=6):
    """A stack of three frames that shifts by one as `position` rises by one."""
    return ((position + np.arange(3)[:, None]) * 7 + np.arange(width) // 4).astype(np.uint8)


def flat_blocks(position):
    """A stack of grey frames that JPEG keeps exactly at the best quality."""
    return frames(position, 8).repeat(2, 1)[:, None].repeat(8, 1)


def sentences(position):
    """Texts that recur, from none to several pages long."""
    return np.array([f"{position % 23} " * (position % 23) ** 2 * 2, str(position)], object)


LAYOUTS = {
    "small": (np.int64, Field()),
    "large": (lambda position: frames(position, 800), Field()),
    "stacked": (frames, Field(stack_axis=0)),
    "stacked last": (lambda position: frames(position).T, Field(stack_axis=-1)),
    "compressed": (lambda position: frames(position, 90), Field(compress=True)),
    "both": (lambda position: frames(position, 90), Field(stack_axis=0, compress=True)),
    "jpeg": (flat_blocks, Field(stack_axis=0, compress="jpeg", quality=100)),
    "text": (sentences, Field()),
}

STREAMS = [0, 1, 2, 2**40]

streams = st.sampled_from(STREAMS)
picks = st.lists(st.integers(0, 300), max_size=4)
capacities = st.sampled_from([7, 12, 1, 2, 3, 4, 30, 70])
priorities = st.sampled_from([0.25, 1.0, 4.0, 9.0])
ends = st.sampled_from([(0, 0)] * 7 + [(1, 0), (0, 1), (1, 1)])
jumps = st.sampled_from([0] * 9 + [1, -1, 50])
moves = st.tuples(jumps, st.integers(-3, 9), ends)
"""How far from its stream's position a step starts, its reward, and its two flags."""


class Machine(RuleBasedStateMachine):
    def __init__(self, layout, home):
        super().__init__()
        self.observe, self.field = LAYOUTS[layout]
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "buffer") if home == "mapped" else None
        self.device = "cpu" if home == "device" else None
        self.positions = {stream: 60 * i for i, stream in enumerate(STREAMS)}
        self.defaults = {}

    def teardown(self):
        self.folder.cleanup()

    @initialize(
        capacity=capacities | st.none(),
        max_episodes=st.sampled_from([None, None, 1, 2, 5]),
        prioritized=st.booleans(),
        paired=st.sampled_from([True, True, False]),
    )
    def create(self, capacity, max_episodes, prioritized, paired):
        capacity = capacity or (20 if self.path else None)
        self.prioritized, self.paired = prioritized, paired
        self.model = Model(capacity, max_episodes)
        self.buffer = ReplayBuffer(
            capacity,
            max_episodes=max_episodes,
            sampler=Prioritized(ALPHA, BETA, eps=0) if prioritized else Uniform(),
            fields={"obs": self.field},
            path=self.path,
            device=self.device,
            seed=0,
        )

    def step(self, stream, move):
        jump, reward, (terminated, truncated) = move
        position = self.positions[stream] + jump
        self.positions[stream] = position + 1
        values = {"obs": self.observe(position), "action": position, "reward": reward}
        values |= {"terminated": bool(terminated), "truncated": bool(truncated)}
        return values | ({"next_obs": self.observe(position + 1)} if self.paired else {})

    def write(self, stream, values, priority):
        return self.model.write(stream, values | self.defaults, priority)

    def some_ids(self, picks):
        """Mostly ids that are held, but also -1, repeats and ids that have left."""
        choices = [*reversed(self.model.steps), -1, 0, self.model.added // 2]
        return [choices[pick % len(choices)] for pick in picks]

    @rule(writes=st.lists(st.tuples(streams, moves), min_size=1), priority=st.none() | priorities)
    def add(self, writes, priority):
        for stream, move in writes:
            values = self.step(stream, move)
            id_ = self.buffer.add(values, stream=stream, priority=priority)
            assert id_ == self.write(stream, values, priority)

    @rule(stream=streams, run=st.lists(moves, min_size=1), priority=st.none() | priorities)
    def extend(self, stream, run, priority):
        rows = [self.step(stream, move) for move in run]
        ids = self.buffer.extend(columns(rows), stream=stream, priority=priority)
        assert ids.tolist() == [self.write(stream, row, priority) for row in rows]

    @rule(
        writes=st.dictionaries(streams, st.tuples(moves, st.booleans(), priorities), min_size=1),
        repeats=st.integers(1, 4),
    )
    def add_vector(self, writes, repeats):
        each_move, filler, given = zip(*writes.values(), strict=True)
        for repeat in reversed(range(repeats)):
            mask = [bool(repeat) or not masked for masked in filler]
            now = [(0, repeat, (0, 0))] * len(writes) if repeat else each_move
            rows = list(map(self.step, writes, now))
            ids = self.buffer.add_vector(
                columns(rows), streams=list(writes), mask=mask, priority=list(given)
            )
            writes_made = zip(mask, writes, rows, given, strict=True)
            assert ids.tolist() == [
                self.write(*rest) if real else -1 for real, *rest in writes_made
            ]

    @rule(stream=streams)
    def end_episode(self, stream):
        self.buffer.end_episode(stream=stream)
        self.model.end_episode(stream)

    @precondition(lambda self: self.model.added)
    @rule(picks=picks, position=st.integers(0, 9), subset=st.integers(0, 30))
    def update(self, picks, position, subset):
        ids = self.some_ids(picks)
        names = ["obs", "reward", *self.defaults] + ["next_obs"] * self.paired
        chosen = [name for bit, name in enumerate(names) if subset >> bit & 1] or names
        changes = {
            name: [
                self.observe(at) if "obs" in name else at for at in np.arange(len(ids)) + position
            ]
            for name in chosen
        }
        assert self.buffer.update(ids, **changes) == self.model.have_left(ids)
        for row, id_ in enumerate(ids):
            if id_ in self.model.steps:
                self.model.steps[id_].values |= {name: changes[name][row] for name in changes}

    @precondition(lambda self: self.model.added)
    @rule(picks=picks, priority=priorities)
    def update_priorities(self, picks, priority):
        ids = self.some_ids(picks)
        left = self.buffer.update_priorities(ids, [priority] * len(ids))
        assert left == self.model.have_left(ids)
        for id_ in self.model.steps.keys() & set(ids):
            self.model.steps[id_].priority = priority
            self.model.largest_priority = max(self.model.largest_priority, priority)

    @precondition(lambda self: self.model.added)
    @rule(picks=picks)
    def remove(self, picks):
        ids = self.some_ids(picks)
        assert self.buffer.remove(ids) == self.model.have_left(set(ids))
        self.model.remove(ids)

    @precondition(lambda self: self.model.added > 20)
    @rule()
    def clear(self):
        self.buffer.clear()
        self.model.clear()

    @precondition(lambda self: not self.path)
    @rule(capacity=capacities | st.none())
    def resize(self, capacity):
        self.buffer.resize(capacity)
        self.model.resize(capacity)

    @precondition(lambda self: self.model.added and not self.path and len(self.defaults) < 2)
    @rule(default=st.sampled_from([np.int16(5), 0.5]))
    def add_field(self, default):
        name = f"extra{len(self.defaults)}"
        self.buffer.add_field(name, default)
        self.defaults[name] = default
        for step in self.model.steps.values():
            step.values[name] = default

    @rule()
    def save_and_load(self):
        self.buffer.save(Path(self.folder.name, "snapshot"))
        loaded = relive.load(Path(self.folder.name, "snapshot"), device=self.device)
        if self.path:
            self.assert_agrees(loaded)
        else:
            self.buffer = loaded
            self.model.unproven = set(self.model.newest)

    @precondition(lambda self: not self.path)
    @rule()
    def deep_copy(self):
        self.buffer = copy.deepcopy(self.buffer)

    @precondition(lambda self: self.path)
    @rule()
    def reopen(self):
        self.buffer = ReplayBuffer.open(self.path, seed=0)
        self.model.newest = {}

    def mass(self, id_):
        return self.model.steps[id_].priority ** ALPHA if self.prioritized else 1.0

    def assert_weights(self, batch, drawn):
        weights = np.array([self.mass(id_) for id_ in drawn]) ** -BETA
        np.testing.assert_allclose(batch.weights, weights / weights.max(), rtol=1e-5)

    @rule(
        size=st.sampled_from([1, 3, 40]),
        n_step=st.sampled_from([1, 2, 5, None]),
        replace=st.booleans(),
        complete=st.booleans(),
    )
    def sample(self, size, n_step, replace, complete):
        eligible = self.model.complete if complete else list(self.model.steps)
        options = {"n_step": n_step, "gamma": GAMMA, "replace": replace, "complete": complete}
        if len(eligible) < (1 if replace else size):
            with pytest.raises(NotEnoughData):
                self.buffer.sample(size, **options)
            return
        batch = self.buffer.sample(size, **options)
        drawn = batch.ids.tolist()
        self.model.sampled += size
        assert len(drawn if replace else set(drawn)) == size
        assert set(drawn) <= set(eligible)
        self.assert_steps(batch, n_step)
        self.assert_weights(batch, drawn)

    @precondition(lambda self: self.model.steps)
    @rule(
        offsets=st.dictionaries(
            st.sampled_from(["obs", "next_obs", "action", "terminated"]),
            st.lists(st.integers(-4, 4) | st.sampled_from([-90, 90]), min_size=1, max_size=4),
        ),
        n_step=st.sampled_from([1, 3, None]),
        pad=st.sampled_from(["edge", "zeros"]),
    )
    def read_with_offsets(self, offsets, n_step, pad):
        offsets = {name: each for name, each in offsets.items() if name in self.buffer.fields}
        options = {"n_step": n_step, "gamma": GAMMA, "offsets": offsets, "pad": pad}
        self.model.sampled += 5
        for batch in [self.buffer.sample(5, **options), *self.buffer.epoch(500, **options)]:
            assert batch.masks.keys() == offsets.keys()
            plain = self.buffer.get(batch.ids, n_step=n_step, gamma=GAMMA)
            assert list(batch) == list(plain)
            for name in plain.keys() - offsets.keys():
                assert np.array_equal(batch[name], plain[name])
            for name, each in offsets.items():
                found = [self.model.around(i, name, each, n_step, pad) for i in batch.ids.tolist()]
                assert np.array_equal(batch[name], [values for values, _ in found]), name
                assert batch.masks[name].tolist() == [mask for _, mask in found]

    @precondition(lambda self: self.model.steps)
    @rule(offsets=st.lists(st.integers(-12, 12), min_size=1, max_size=5))
    def shift_across_episodes(self, offsets):
        ids = list(self.model.steps)[-100:]
        shifted = self.buffer.shift(np.array(ids)[:, None], offsets, cross_episodes=True)
        assert shifted.tolist() == [[self.model.shift_across(i, o) for o in offsets] for i in ids]

    @rule(length=st.integers(1, 6), pad=st.booleans(), cross_episodes=st.booleans())
    def sample_sequences(self, length, pad, cross_episodes):
        options = {"pad": pad, "cross_episodes": cross_episodes, "gamma": GAMMA}
        windows = self.windows(length, cross_episodes, pad)
        if not windows:
            with pytest.raises(NotEnoughData):
                self.buffer.sample_sequences(12, length, **options)
            return
        batch = self.buffer.sample_sequences(12, length, **options)
        starts = batch.ids[:, 0].tolist()
        self.model.sampled += int(batch.mask.sum())
        assert batch.ids.tolist() == [windows.get(start) for start in starts]
        assert np.array_equal(batch.mask, batch.ids >= 0)
        assert not any(values[~batch.mask].any() for values in batch.values())
        self.assert_steps(batch[batch.mask], 1)
        self.assert_weights(batch, starts)

    def windows(self, length, cross_episodes, pad=False):
        found = {
            id_: self.model.window(id_, length, cross_episodes=cross_episodes)
            for id_ in self.model.steps
        }
        return {
            id_: ids + [-1] * (length - len(ids))
            for id_, ids in found.items()
            if pad or len(ids) == length
        }

    @precondition(lambda self: self.model.whole_episodes)
    @rule()
    def sample_episodes(self):
        for episode in self.buffer.sample_episodes(3):
            assert episode.ids.tolist() in self.model.whole_episodes
            self.model.sampled += episode.size

    @rule(length=st.integers(1, 4), cross_episodes=st.booleans())
    def every_eligible_step_has_its_mass(self, length, cross_episodes):
        windows = sum(map(self.mass, self.windows(length, cross_episodes)))
        complete = sum(map(self.mass, self.model.complete))
        assert self.buffer.mass(length=length, cross_episodes=cross_episodes) == pytest.approx(
            windows
        )
        assert self.buffer.mass(complete=True) == pytest.approx(complete)

    def assert_steps(self, batch, n_step):
        rows, attributes = zip(
            *(self.model.read(id_, n_step, GAMMA) for id_ in batch.ids.tolist()), strict=True
        )
        expected = columns(rows)
        assert batch.keys() == expected.keys()
        assert np.allclose(batch["reward"].tolist(), expected.pop("reward"), atol=1e-5)
        for name, values in expected.items():
            assert np.array_equal(batch[name], values), name
        found = zip(batch.discount.tolist(), batch.first.tolist(), batch.last.tolist(), strict=True)
        assert tuple(found) == attributes

    def assert_agrees(self, buffer):
        ids = list(self.model.steps)
        assert buffer.check() == []
        assert (buffer.ids.tolist(), len(buffer)) == (ids, len(ids))
        assert episode_ids(buffer) == self.model.whole_episodes
        assert buffer.stats() == pytest.approx(self.model.stats(), abs=1e-5)
        if not ids:
            return
        for n_step in (1, 3):
            self.assert_steps(buffer.get(ids, n_step=n_step, gamma=GAMMA), n_step)
        place = buffer.locate(ids)
        places = zip(place.episode, place.index, place.remaining, strict=True)
        assert list(places) == [self.model.locate(id_) for id_ in ids]
        offsets = [-3, -1, 0, 1, 2]
        shifted = [[self.model.shift(id_, offset) for offset in offsets] for id_ in ids]
        assert buffer.shift(np.array(ids)[:, None], offsets).tolist() == shifted
        if self.prioritized:
            expected = [step.priority for step in self.model.steps.values()]
            assert buffer.priorities(ids).tolist() == expected

    @invariant()
    def the_buffer_agrees_with_the_model(self):
        self.assert_agrees(self.buffer)


def columns(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
