"""Bytes and screenshots in episodes."""

import base64
import io

import numpy as np
import pytest

from relive import EpisodeStore, F, FieldError

Image = pytest.importorskip("PIL.Image")


def noise(seed, mode="RGB"):
    pixels = np.random.default_rng(seed).integers(256, size=(200, 200, 3), dtype=np.uint8)
    return Image.fromarray(pixels).convert(mode)


def png(seed):
    noise(seed).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


FORMS = {
    "pil": noise,
    "opened": lambda seed: Image.open(io.BytesIO(png(seed))),
    "bytes": png,
    "url": lambda seed: f"data:image/png;base64,{base64.b64encode(png(seed)).decode()}",
}


@pytest.mark.parametrize("size", [0, 3, 1023, 1024, 100_000])
def test_bytes_read_back_as_bytes(store, size):
    data = (bytes(range(256)) * 400)[:size]
    steps = [{"file": data, "files": [bytearray(data), {"view": memoryview(data)}]}]
    episode = store.get(store.add(task="t", steps=steps, file=data))
    assert episode.steps == [{"file": data, "files": [data, {"view": data}]}]
    assert (type(episode.steps[0]["files"][0]), episode.tags) == (bytes, {"file": data})
    assert store.count(F.file.is_null() | F.steps.file.is_null() | F.steps.contains("ABC")) == 0


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I", "I;16", "F"])
def test_an_image_keeps_its_mode_and_pixels(mode):
    store, image = EpisodeStore(), noise(0, "L").convert(mode) if "I" in mode else noise(0, mode)
    episode = store.get(store.add(task="t", steps=[{"screen": image}], cover=image))
    for found in (episode.steps[0]["screen"], episode.tags["cover"]):
        assert (found.mode, found.size, found.tobytes()) == (mode, image.size, image.tobytes())
        assert found.getpalette() == image.getpalette()


@pytest.mark.parametrize("form", FORMS)
def test_screenshots_survive_every_way_of_writing(store, form):
    first, second, third = map(FORMS[form], range(3))
    store.add(id="e", task="t", steps=[{"id": 0, "screen": first}])
    store.add(id="e", task="t", steps=[{"id": 0, "screen": FORMS[form](0)}])  # a retry
    store.append("e", [{"id": 0, "reward": 1.0}, {"id": 1, "screens": [first, second]}])
    store.finish("e", steps={"screen": third})
    store.add(store.get("e"), id="copy")
    store.update("e", steps=[{"screen": second}])

    def content(value):
        return (value.format, value.tobytes()) if isinstance(value, Image.Image) else value

    copied = store.get("copy").steps
    found = [copied[0]["screen"], *copied[1]["screens"], copied[2]["screen"]]
    assert list(map(content, found)) == list(map(content, [first, first, second, third]))
    assert content(store.get("e").steps[0]["screen"]) == content(second)
    assert store.check() == []


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("way", ["add", "append"])
def test_a_screenshot_that_repeats_takes_its_room_once(tmp_path, form, way):
    path = tmp_path / "runs.db"
    EpisodeStore(path).close()
    empty = path.stat().st_size
    # Equal, but not the same objects, as when each turn's request is parsed anew.
    turns = [{"screens": [FORMS[form](seed) for seed in range(turn + 1)]} for turn in range(5)]
    with EpisodeStore(path) as store:
        if way == "add":
            store.add(task="t", steps=turns)
        else:
            for turn in turns:
                store.append("e", turn)
    assert 5 < (path.stat().st_size - empty) / len(png(0)) < 6  # of 15 in the turns


def test_an_image_whose_file_has_closed_is_refused_by_its_path(tmp_path):
    noise(0).save(tmp_path / "screen.png")
    with Image.open(tmp_path / "screen.png") as image:
        pass
    with pytest.raises(FieldError, match=r"steps\[0\]\.screen is an image that cannot be read"):
        EpisodeStore().add(task="t", steps=[{"screen": image}])


def test_a_search_of_all_text_does_not_read_a_screenshot(store):
    url = "data:image/png;base64," + base64.b64encode(png(0)).decode()
    word = url[100:103]
    store.add(id="shot", task="t", steps=[{"content": [{"image_url": {"url": url}}], "url": url}])
    store.add(id="said", task="t", steps=[{"content": f"a {word}"}])
    for where in (F.steps.contains(word), F.steps.content.contains(word)):
        assert [episode.id for episode in store.iterate(where)] == ["said"]
    assert store.count(F.steps.url.contains("image/png")) == 1
