"""Texts and JPEG frames: values of varying size, kept once and counted."""

import copy
import io
import itertools
import mmap
import pickle
import signal
import sys
import threading
import time

import numpy as np
import pytest

import relive
from relive import ArgumentError, Field, FieldError, FormatError, IdError, ReplayBuffer
from relive.steps import jpeg_bytes
from tests.steps.support import FORK, exit_code, refused, state

simplejpeg = pytest.importorskip("simplejpeg")
Image = pytest.importorskip("PIL.Image")

JPEG = {"obs": Field(compress="jpeg")}
TEXTS = ["", "pick up the cup", "ends in NUL\0", "\0", "naïve 🤖", "lone \ud800", "long " * 2000]


def scene(time, shape=(48, 64, 3)):
    """A smooth picture, in which every axis and every moment differs."""
    waves = sum(np.sin(axis / (9 + 2 * i) + time + i) for i, axis in enumerate(np.indices(shape)))
    return (128 + 30 * waves).astype(np.uint8)


def film(start, count, shape=(48, 64, 3)):
    frames = np.stack([scene(time, shape) for time in range(start, start + count + 1)])
    return {"obs": frames[:-1], "next_obs": frames[1:]}


def psnr(found, expected):
    return 10 * np.log10(255**2 / np.mean((found.astype(float) - expected) ** 2))


def pillow_file(frame, **options):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, **{"format": "JPEG", **options})
    return file.getvalue()


@pytest.fixture
def calls(monkeypatch):
    """The thread of each call that the JPEG library gets, by "encode" and "decode"."""
    threads = {"encode": [], "decode": []}

    def watch(kind, function):
        def watched(*arguments, **keywords):
            threads[kind].append(threading.get_ident())
            return function(*arguments, **keywords)

        monkeypatch.setattr(simplejpeg, f"{kind}_jpeg", watched)

    monkeypatch.setattr("relive.steps.values.encoding._recent.files", {})
    watch("encode", simplejpeg.encode_jpeg)
    watch("decode", simplejpeg.decode_jpeg)
    return threads


@pytest.mark.parametrize(
    ("shape", "stack_axis"),
    [
        ((33, 47, 3), None),
        ((3, 33, 47), None),
        ((33, 47), None),
        ((33, 47, 1), None),
        ((1, 33, 47), None),
        ((4, 33, 47), 0),
        ((33, 47, 4), -1),
        ((2, 33, 47, 3), 0),
        ((3, 2, 33, 47), 1),
    ],
)
def test_images_come_back_close_and_the_same_every_time(shape, stack_axis):
    buffer = ReplayBuffer(9, fields={"obs": Field(stack_axis=stack_axis, compress="jpeg")})
    written = film(0, 5, shape)
    batch = buffer.get(buffer.extend(written))
    assert (batch["obs"].shape, batch["obs"].dtype) == ((5, *shape), np.uint8)
    assert min(psnr(batch[name], written[name]) for name in written) > 38
    assert np.array_equal(batch["next_obs"][:-1], batch["obs"][1:])
    assert np.array_equal(buffer.get([[3, -1]])["obs"], [[batch["obs"][3], np.zeros(shape)]])
    assert (buffer.stats()["cuts"], buffer.check()) == (0, [])
    assert buffer.fields["next_obs"].quality == 90


def test_quality_trades_room_for_fidelity():
    found = []
    for quality in (30, 90, 100):
        buffer = ReplayBuffer(1, fields={"obs": Field(compress="jpeg", quality=quality)})
        frame = buffer.get(buffer.add(obs=scene(0)))["obs"]
        found.append((len(jpeg_bytes(buffer, "obs", [0])[0]), psnr(frame, scene(0))))
    assert np.all(np.diff(found, axis=0) > 0)


def test_noise_that_jpeg_makes_larger_is_kept():
    noise = np.random.default_rng(0).integers(0, 256, (6, 120, 120), np.uint8)
    buffer = ReplayBuffer(2, fields={"obs": Field(compress="jpeg", quality=100)})
    ids = buffer.extend(obs=noise)[-2:]
    assert min(map(len, jpeg_bytes(buffer, "obs", ids))) > noise[0].size
    assert psnr(buffer.get(ids)["obs"], noise[-2:]) > 50


def test_an_unflagged_reset_is_a_cut():
    buffer = ReplayBuffer(9, fields=JPEG)
    buffer.extend(film(0, 2))
    buffer.extend(film(7, 2))
    assert buffer.get(buffer.ids).last.tolist() == [False, True, False, False]
    assert psnr(buffer.get(1)["next_obs"], scene(2)) > 38


def test_a_frame_is_encoded_once_wherever_it_goes(tmp_path, calls):
    buffer = ReplayBuffer(50, fields=JPEG)
    for t in range(12):
        buffer.add(obs=scene(t), next_obs=scene(t + 1), task=TEXTS[t % 7], done=t % 4 == 3)
    expected = buffer.get(buffer.ids)
    buffer.save(tmp_path / "saved")
    mapped = relive.load(tmp_path / "saved", path=tmp_path / "live")
    copies = [mapped, ReplayBuffer.open(mapped.path, read_only=True), copy.deepcopy(mapped)]
    copies += [relive.load(tmp_path / "saved"), pickle.loads(pickle.dumps(buffer))]
    copies += buffer.split(0.6)
    buffer.resize(5)
    buffer.add_field("cost", 0.0)
    for each in [*copies, buffer]:
        assert each.get(each.ids, fields=list(expected)) == expected[each.ids]
        assert each.check() == []
    assert len(calls["encode"]) == 13


def test_a_batch_decodes_each_frame_once_and_only_the_fields_asked_for(calls):
    buffer = ReplayBuffer(9, fields=JPEG)
    buffer.extend(**film(0, 6), action=np.arange(6))
    buffer.sample(50, fields=["action"])
    assert calls["decode"] == []
    batch = buffer.get([1, 2, 1])
    assert len(calls["decode"]) == 3
    batch["obs"][0] = 0
    assert batch["obs"][2].any()
    buffer.get([3, 4], offsets={"obs": [-1, 0, 1]})
    assert len(calls["decode"]) == 3 + 4


def test_large_frames_are_coded_on_several_cores(calls, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    frames = np.stack([np.full((600, 900), 20 * t, np.uint8) for t in range(7)])
    buffer = ReplayBuffer(9, fields=JPEG)
    assert np.array_equal(buffer.get(buffer.extend(obs=frames))["obs"], frames)
    assert threading.get_ident() not in calls["encode"] + calls["decode"]


def test_files_are_kept_as_they_are():
    files = [pillow_file(scene(t), quality=70, progressive=t == 1) for t in range(4)]
    buffer = ReplayBuffer(9, fields={"obs": Field((48, 64, 3), compress="jpeg")})
    buffer.extend(obs=files[:2], next_obs=files[1:3])
    buffer.add(obs=files[2], next_obs=files[3])
    assert jpeg_bytes(buffer, "obs", buffer.ids).tolist() == files[:3]
    assert jpeg_bytes(buffer, "next_obs", buffer.ids).tolist() == files[1:]
    assert psnr(buffer.get(2)["obs"], scene(2)) > 35
    with pytest.raises(IdError):
        jpeg_bytes(buffer, "obs", [3])


def test_stacks_of_files_go_from_one_buffer_to_another():
    source = ReplayBuffer(9, fields={"obs": Field(stack_axis=-1, compress="jpeg")})
    ids = source.extend(film(0, 3, (20, 30, 4)))
    target = ReplayBuffer(9, fields=source.fields)
    target.extend({name: jpeg_bytes(source, name, ids) for name in source.fields})
    assert state(target) == state(source)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (pillow_file(scene(0))[:-200], "whole JPEG"),
        (pillow_file(scene(0), format="PNG"), "whole JPEG"),
        (b"", "whole JPEG"),
        (pillow_file(scene(0, (64, 48, 3))), "64 high and 48 wide"),
        ("a.jpg", "bytes of a JPEG file"),
        (scene(0)[1:], "shape"),
        (scene(0) / 255, "whole numbers from 0 to 255"),
    ],
    ids=["cut short", "png", "empty", "turned", "a name", "smaller", "floats"],
)
def test_what_is_no_such_frame_is_refused(value, cause):
    buffer = ReplayBuffer(9, fields=JPEG)
    buffer.add(obs=scene(0))
    with refused(buffer, FieldError, cause):
        buffer.add(obs=value)
    with refused(buffer, FieldError, cause):
        buffer.update([0], obs=value)


@pytest.mark.parametrize(
    "value",
    [np.zeros((8, 8)), scene(0, (8, 8, 4)), scene(0, (8,)), scene(0, (2, 8, 8, 3)), "a", b"a"],
)
def test_jpeg_is_only_for_images(value):
    with pytest.raises(FieldError, match=r"'obs' has frames of .* but JPEG takes"):
        ReplayBuffer(9, fields=JPEG).add(obs=value)


@pytest.mark.parametrize(
    "options",
    [{"compress": "png"}, {"quality": 90}, *({"compress": "jpeg", "quality": q} for q in (0, 101))],
)
def test_a_field_checks_its_compression(options):
    with pytest.raises(ArgumentError, match=r"compress|quality"):
        Field(**options)


def test_without_the_library_the_extra_is_named_and_other_fields_read(monkeypatch, calls):
    buffer = ReplayBuffer(9, fields=JPEG)
    buffer.add(obs=scene(0), task="a")
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    for call in (lambda: buffer.add(obs=scene(1), task="b"), lambda: buffer.get([0])):
        with pytest.raises(relive.MissingExtra, match="'jpeg' extra"):
            call()
    assert buffer.get(buffer.ids, fields=["task"])["task"].tolist() == ["a"]


@pytest.mark.parametrize("mapped", [False, True])
def test_any_text_comes_back_exactly(mapped, tmp_path):
    buffer = ReplayBuffer(30, path=tmp_path if mapped else None)
    for text in TEXTS:
        buffer.add(task=text)
    buffer.extend(task=TEXTS)
    buffer.add_vector(task=np.array(TEXTS, object))
    buffer.extend(task=np.array(TEXTS[:2]))
    texts = buffer.get([*buffer.ids, -1])["task"]
    assert (texts.dtype, texts.tolist()) == (object, [*TEXTS * 3, *TEXTS[:2], ""])
    assert {type(text) for text in texts} == {str}
    assert (buffer.fields["task"], buffer.check()) == (Field((), str), [])


def test_texts_nest_and_have_shapes_and_pair_up():
    buffer = ReplayBuffer(9, fields={"obs": Field(compress=True)})
    for before, after in ["ab", "bc", "de"]:
        buffer.add(obs={"said": [before, "x"], "at": 0}, next_obs={"said": [after, "x"], "at": 0})
    batch = buffer.get(buffer.ids)
    assert batch["next_obs"]["said"].tolist() == [["b", "x"], ["c", "x"], ["e", "x"]]
    assert batch.last.tolist() == [False, True, False]


@pytest.mark.parametrize("mapped", [False, True])
def test_equal_texts_are_kept_once_and_leave_with_their_last_step(mapped, tmp_path):
    buffer = ReplayBuffer(1000, path=tmp_path if mapped else None)
    tasks = [str(number) * 10_000 for number in range(5)]
    buffer.extend(task=tasks * 150)
    for step in range(250):
        buffer.add(task=tasks[step % 5], stream=step % 3)
    assert 50_000 < buffer.nbytes_by_field["task"] < 60_000
    for step in range(3000):
        buffer.add(task=f"{step % 1500:04}")
    assert buffer.nbytes_by_field["task"] < 45_000
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 400_000
    buffer.extend(task=["wait"] * 1000)
    assert (buffer.nbytes_by_field["task"] < 7000, buffer.check()) == (True, [])


def test_texts_that_keep_leaving_and_coming_back_fit():
    buffer, texts = ReplayBuffer(2), [letter * (700 * i) for i, letter in enumerate("abcdefg")]
    ids = buffer.extend(task=texts * 300)
    assert (buffer.get(ids[-2:])["task"].tolist(), buffer.check()) == (texts[-2:], [])


def test_steps_can_be_relabelled():
    buffer = ReplayBuffer(9, fields=JPEG)
    buffer.extend(film(0, 3))
    buffer.add_field("task", TEXTS[-1])
    buffer.add_field("note", "")
    buffer.add(obs=scene(3), next_obs=scene(4))
    buffer.update([0, 2], task="stack", obs=scene(9))
    buffer.update([1], note=["slipped"])
    batch = pickle.loads(pickle.dumps(buffer)).get(buffer.ids)
    assert batch["task"].tolist() == ["stack", TEXTS[-1]] * 2
    assert batch["note"].tolist() == ["", "slipped", "", ""]
    assert min(psnr(batch["obs"][2], scene(9)), psnr(batch["next_obs"][1], scene(2))) > 38
    assert (buffer.nbytes_by_field["task"] < 14_000, buffer.check()) == (True, [])


@pytest.mark.parametrize(
    "values",
    [
        {"task": ["a", 1], "x": [0, 0]},
        {"task": [1, "a"], "x": [0, 0]},
        {"task": ["a", None], "x": [0, 0]},
        {"task": [b"a", b"b"], "x": [0, 0]},
        {"task": [["a"], ["b", "c"]], "x": [0, 0]},
        {"task": "ab", "x": [0, 0]},
        {"task": ["a", "b"], "x": ["0", "0"]},
    ],
)
def test_text_and_numbers_do_not_mix(values):
    buffer = ReplayBuffer(9)
    buffer.add(task="a", x=0)
    with refused(buffer, FieldError, r"'task'|'x'"):
        buffer.extend(values)


@pytest.mark.parametrize("name", ["reward", "terminated", "done", "truncated"])
def test_rewards_and_flags_cannot_be_text(name):
    with pytest.raises(FieldError, match=name):
        ReplayBuffer(9).add({name: "1"})


@pytest.mark.parametrize("pool", [0, 1])
def test_a_changed_byte_is_an_error_and_not_another_value(tmp_path, pool):
    buffer = ReplayBuffer(9, fields=JPEG, path=tmp_path)
    buffer.add(obs=scene(0), task="x" * 900)
    with (
        (tmp_path / f"heap-{pool}.relive").open("r+b") as file,
        mmap.mmap(file.fileno(), 0) as heap,
    ):
        heap[800] ^= 1
    with pytest.raises(FormatError, match="damaged"):
        buffer.get([0])
    assert buffer.check() == ["1 frames or texts have changed since they were written."]


def test_damaged_pools_never_crash_or_hang(tmp_path):
    rng, refusals = np.random.default_rng(0), 0
    for attempt in range(60):
        buffer = ReplayBuffer(20, path=tmp_path / str(attempt))
        buffer.extend(task=TEXTS)
        name = ["frames", "lookup", "frame_cells", "page_cells"][attempt % 4]
        words = np.memmap(buffer.path / f"{name}-0.relive", np.int32, "r+")
        words[rng.integers(len(words), size=6)] = rng.choice([-1, 0, 1, 2, 7, 2**31 - 1], 6)
        try:
            for _ in range(4):
                assert buffer.get(buffer.extend(task=TEXTS))["task"].tolist() == TEXTS
        except FormatError:
            refusals += 1
    assert 0 < refusals < 60


def stamped(stamps):
    """Steps whose frames and text show their stamp. JPEG keeps a flat grey frame exactly."""
    obs = np.tile(stamps.astype(np.uint8)[:, None, None], (8, 8))
    task = [f"{stamp}," * (stamp % 9 * 90) for stamp in stamps]
    return {"stamp": stamps, "obs": obs, "next_obs": obs + 1, "task": np.array(task, object)}


def churn(buffer, seed, started):
    rng = np.random.default_rng(seed)
    runs = [stamped(np.cumsum(1 + (rng.random(40) < 0.2)) + 50 * (i + seed)) for i in range(4)]
    started.send(True)
    for turn in itertools.count():
        ids = buffer.extend(runs[turn % 4], stream=turn % 3)
        buffer.update(rng.permutation(ids), **runs[(turn + 1) % 4])
        buffer.remove(rng.choice(buffer.ids, 5))


def test_a_kill_at_any_moment_tears_no_value(tmp_path):
    fields = {"obs": Field(compress="jpeg", quality=100)}
    warm = ReplayBuffer(9, fields=fields)
    warm.update(warm.extend(stamped(np.arange(3))), **stamped(np.arange(3)))
    warm.remove([0])
    for seed, delay in enumerate(np.random.default_rng(0).uniform(0, 0.03, 24)):
        if seed % 4 == 0:
            buffer = ReplayBuffer(70, fields=fields, path=tmp_path / str(seed))
        started, sender = FORK.Pipe(duplex=False)
        editor = FORK.Process(target=churn, args=(buffer, seed, sender), daemon=True)
        editor.start()
        assert started.poll(60)
        time.sleep(delay)
        editor.kill()
        assert exit_code(editor) == -signal.SIGKILL
        buffer.extend(stamped(np.arange(3)))
        batch = buffer.get(buffer.ids)
        assert (batch == stamped(batch["stamp"]), buffer.check()) == (True, [])
