"""An open page holds still while the data is written, in headless Chromium."""

import re
import threading

import pytest
from playwright.sync_api import expect

import relive
from tests.viewer.support import (
    add_episode,
    add_robot_steps,
    called,
    mixed_buffer,
    robot_buffer,
    said,
    tab_to,
)

LONG = "word " * 400


@pytest.fixture
def store(tmp_path):
    """The writer's handle. The viewer is given only `store.path`."""
    with relive.EpisodeStore(tmp_path / "run.db") as store:
        yield store


@pytest.fixture
def page(page):
    page.clock.install()
    return page


def soon(page, locator, text):
    """Skip the waits between updates until `locator` has that text."""
    for _ in range(60):
        page.clock.fast_forward("10:00")
        try:
            return expect(locator).to_contain_text(text, timeout=500)
        except AssertionError:
            pass
    return expect(locator).to_contain_text(text, timeout=1)


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def unfold_by_keyboard(page, text):
    fold = page.locator("details.fold", has_text=text)
    fold.locator("summary").focus()
    page.keyboard.press("Enter")
    return fold, fold.bounding_box()["y"]


def assert_unmoved(page, fold, top):
    expect(page.locator("details[open].fold")).to_have_count(1)
    expect(fold.locator("div.text")).to_be_visible()
    expect(fold.locator("summary")).to_be_focused()
    assert fold.bounding_box()["y"] == pytest.approx(top, abs=1)


def test_a_fold_in_a_group_stays_when_a_better_attempt_arrives(page, view, store):
    def attempt(id, reward):
        store.add(id=id, task="t", reward=reward, steps=called("look", f"of-{id} {LONG}" * 3, n=id))

    attempt("fair", 1)
    attempt("poor", 0)
    page.goto(view(store.path) + "group?task=t")
    fold, top = unfold_by_keyboard(page, "of-fair")
    attempt("best", 2)
    soon(page, page.locator("#attempts"), "best")
    assert_unmoved(page, fold, top)


def test_a_fold_in_an_open_episode_stays_when_it_finishes_with_a_long_tag(page, view, store):
    store.append("live", [*called("look", f"first {LONG}"), *called("look", f"second {LONG}" * 4)])
    page.goto(view(store.path) + "episode?id=live")
    fold, top = unfold_by_keyboard(page, "second")
    store.finish("live", steps=[said("system", LONG, step=0)], verdict=LONG)
    soon(page, page.locator("#about"), "verdict")
    expect(page.locator(".turn > header .role")).to_have_text(["system", "assistant", "assistant"])
    assert_unmoved(page, fold, top)


@pytest.mark.parametrize(
    ("path", "table", "how"),
    [
        ("episodes", "#episodes", "pointer"),
        ("episodes", "#episodes", "keyboard"),
        ("groups", "#groups", "pointer"),
        ("", "#breakdown", "pointer"),
        ("tools", "#tools", "keyboard"),
        ("buffer", "#episodes", "pointer"),
    ],
)
def test_new_rows_wait_while_a_row_is_pointed_at_or_focused(page, view, store, path, table, how):
    buffer = mixed_buffer()

    def write(name):
        store.add(id=name, task=name, steps=called(name), reward=1.0)
        add_episode(buffer, [1.0], "terminated")

    write("m")
    write("n")
    page.goto(view(buffer) + "episodes" if path == "buffer" else view(store.path) + path)
    link = page.locator(f"{table} tbody a").first
    address, place = link.evaluate("link => link.href"), middle(link)
    page.mouse.move(*place) if how == "pointer" else link.focus()
    write("a")
    write("b")
    soon(page, page.locator("#notice"), "2 new rows")
    expect(page.locator("#follow")).to_have_text("Waiting")
    page.mouse.click(*place) if how == "pointer" else page.keyboard.press("Enter")
    expect(page).to_have_url(address)


def test_waiting_rows_come_when_asked_for_or_when_the_reader_leaves(page, view, store):
    store.add(id="first", task="t")
    page.goto(view(store.path) + "episodes")
    tab_to(page, "tbody a")
    store.add(id="second", task="t")
    soon(page, page.locator("#notice"), "1 new row.")
    page.keyboard.press(".")
    expect(page.locator("tbody a")).to_have_text(["second", "first"])
    expect(page.get_by_role("link", name="first")).to_be_focused()
    expect(page.locator("#notice")).to_be_hidden()
    page.keyboard.press("/")
    store.add(id="third", task="t")
    soon(page, page.locator("tbody"), "third")
    expect(page.locator("#follow")).to_have_text("Following")


def test_a_choice_and_a_selection_stay_and_the_button_tells_the_truth(page, view, store):
    store.add(task="t", version=0, reward=1.0, level=1)
    page.goto(view(store.path))
    choice, count = page.get_by_label("Break down by"), page.locator(".tile b").first
    choice.focus()
    choice.select_option("level")
    store.add(task="t", version=1, reward=0.0, area="x")
    soon(page, count, "2")
    expect(choice).to_have_value("level")
    expect(page.locator("#follow")).to_have_text("Following")

    page.locator(".plot text").first.evaluate("text => getSelection().selectAllChildren(text)")
    selected = page.evaluate("getSelection().toString()")
    store.add(task="t", version=50, reward=9.0)
    soon(page, page.locator("#follow"), "Waiting")
    assert page.evaluate("getSelection().toString()") == selected != ""
    page.evaluate("getSelection().removeAllRanges()")
    soon(page, count, "3")
    expect(page.locator("#follow")).to_have_text("Following")
    expect(choice).to_have_value("level")


def test_one_slow_answer_does_not_stop_the_updates_for_minutes(page, view, store):
    store.add(task="t")
    page.goto(view(store.path))
    asked = []
    page.route("**/", lambda route: asked.append(route))

    def answer_after(wait, work):
        with page.expect_request("**/"):
            page.clock.fast_forward(wait)
        page.clock.fast_forward(work)
        store.add(task="t")
        asked.pop().continue_()
        expect(page.locator(".tile b").first).to_have_text(str(len(store)))

    answer_after("10:00", 0)
    answer_after("10:00", "10:00")
    answer_after("03:00", 0)


def test_an_eviction_is_told_in_sight_and_the_transcript_stays(page, view, store):
    store.add(id="old", task="t", steps=[said("user", "Hello")] * 60)
    page.goto(view(store.path) + "episode?id=old")
    page.locator(".turn").last.scroll_into_view_if_needed()
    store.clear()
    soon(page, page.locator("#notice"), "evicted")
    expect(page.locator("#notice")).to_be_in_viewport(ratio=1)
    expect(page.locator("#follow")).to_have_text("No longer held")
    expect(page.locator(".turn").last).to_be_in_viewport()


def test_the_group_of_an_open_episode_opens_and_fills_in(page, view, store):
    store.append("live", said("user", "Hello"), task="t", group="g")
    page.goto(view(store.path) + "episodes")
    page.get_by_role("link", name="g", exact=True).click()
    expect(page.locator(".heading")).to_contain_text("0 finished attempts and 1 open")
    expect(page.locator(".turn")).to_be_visible()
    page.mouse.move(0, 0)
    store.add(task="t", group="g", steps=[said("user", "Hello"), said("user", "Bye")], reward=1)
    soon(page, page.locator("#live"), "after 1 shared turn")


def assert_frames_show(page, step):
    """The brightness of the cameras is the number of the step."""
    brightness = page.locator(".frame img").evaluate_all(
        """images => Promise.all(images.map(async image => {
            await image.decode();
            const canvas = new OffscreenCanvas(1, 1).getContext("2d");
            canvas.drawImage(image, 0, 0);
            return canvas.getImageData(0, 0, 1, 1).data[0];
        }))"""
    )
    assert brightness == [step % 256] * 2


def test_an_episode_whose_start_is_leaving_opens_at_the_steps_still_held(page, view, tmp_path):
    buffer, stop = robot_buffer(310, 300, side=8, path=tmp_path / "run"), threading.Event()

    def write():
        while not stop.wait(0.005):
            add_robot_steps(buffer, 1, side=8)

    page.goto(view(tmp_path / "run") + "episodes")
    writer = threading.Thread(target=write)
    writer.start()
    try:
        page.locator("tbody a").click()
        expect(page.locator("h1")).to_have_text("Episode 0")
    finally:
        stop.set()
        writer.join()
    page.get_by_role("button", name="Following").click()
    step = int(page.locator("#step").get_attribute("data-step"))
    assert step >= 10
    assert_frames_show(page, step)


def test_a_step_that_leaves_gives_way_to_the_oldest_held_with_a_notice(page, view):
    buffer = robot_buffer(20, 20, side=8)
    page.goto(view(buffer) + "episode?step=3")
    add_robot_steps(buffer, 7, side=8)
    soon(page, page.locator("#step"), "have left the buffer")
    expect(page.locator("#step .notice")).to_be_in_viewport(ratio=1)
    expect(page.locator("#slider")).to_have_value("7")
    assert_frames_show(page, 7)

    page.locator("#slider").press("End")
    expect(page.locator("#step")).to_have_attribute("data-step", "26")
    expect(page.locator("#step .notice")).to_have_count(0)
    buffer.clear()
    soon(page, page.locator("#follow"), "No longer held")
    assert_frames_show(page, 26)


def test_scrolling_the_values_and_dragging_the_slider_go_on(page, view):
    buffer = robot_buffer(40)
    page.goto(view(buffer) + "episode?step=0")
    values, slider = page.locator("#values"), page.locator("#slider")
    for part in (slider, values, *page.locator(".frame img").all()):
        expect(part).to_be_in_viewport(ratio=0.99)
    values.evaluate("region => region.scrollTop = 50")
    add_robot_steps(buffer, 1)
    soon(page, page.locator(".heading"), "41 steps")

    box = slider.bounding_box()
    page.mouse.move(box["x"] + 8, middle(slider)[1])
    page.mouse.down()
    page.mouse.move(*middle(slider))
    expect(page.locator("#step")).to_have_attribute("data-step", "20")
    add_robot_steps(buffer, 1)
    page.clock.fast_forward("10:00")
    page.mouse.move(box["x"] + box["width"], middle(slider)[1])
    page.mouse.up()
    expect(page).to_have_url(re.compile("step=40"))
    soon(page, page.locator(".heading"), "42 steps")
    expect(slider).to_have_value("40")
    assert_frames_show(page, 40)
    expect(page.locator(".reading")).to_contain_text(["step 40:"] * 5)
    assert values.evaluate("region => region.scrollTop") == 50
