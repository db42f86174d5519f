"""The pages as a person uses them, in headless Chromium."""

import io
import json
import re
from urllib.parse import parse_qs, urlsplit

import numpy as np
from PIL import Image
from playwright.sync_api import expect

import relive
from tests.support import real_data
from tests.viewer.support import (
    add_episode,
    called,
    crawl,
    graded_store,
    mixed_buffer,
    robot_buffer,
    said,
    tab_to,
)
from tests.viewer.test_live import soon

MARKUP = '"><img src=x onerror="document.title=1"><script>document.title=1</script>{{ 7 * 7 }}'


def query(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}


def test_tau_bench_reads_from_the_overview_to_a_tool_call(page, view):
    path = real_data("tau-bench/gpt-4o-airline.json")
    page.goto(view(path))
    expect(page.locator(".tile b")).to_have_text(["200", "42.0%", "0.42", "26.54", "26"])
    page.get_by_role("link", name="Groups").click()
    page.get_by_role("link", name="informative").click()
    expect(page.locator(".pager")).to_contain_text("of 26 groups")

    page.goto(page.url.replace("groups?informative=1", "group?task=1"))
    expect(page.locator(".advantage")).to_have_text(["+1.5", "-0.5", "-0.5", "-0.5"])

    page.locator("#attempts .id").first.click()
    (chat,) = [r["traj"] for r in json.loads(path.read_text()) if r["task_id"] == 1 and r["reward"]]
    calls = [call["function"]["name"] for m in chat for call in m.get("tool_calls") or ()]
    expect(page.locator(".call .name")).to_have_text(calls)
    shown = page.locator(".result div.text").all_text_contents()
    assert shown == [m["content"] for m in chat if m["role"] == "tool" and m["content"]]
    request, result = (part.bounding_box() for part in page.locator(".call > div").all()[:2])
    assert request["y"] == result["y"]

    policy = page.locator(".turn.system div.text")
    expect(policy).to_be_hidden()
    page.get_by_text("Show all 6,155 characters").click()
    expect(policy).to_be_visible()
    assert policy.text_content() == chat[0]["content"]


def test_the_first_screen_of_a_group_shows_where_its_attempts_part(page, view):
    page.goto(view(real_data("tau-bench/gpt-4o-airline.json")) + "group?task=31")
    expect(page.locator("#parting mark")).to_have_text(["9HBUV8", "D1EW9B"])
    wrong = page.locator("#attempts td", has_text="D1EW9B")
    expect(wrong).to_have_count(2)
    expect(wrong.last).to_be_in_viewport()
    page.locator("#parting .calls").last.click()
    expect(page.locator(".request mark").last).to_be_in_viewport()
    left, right = (mark.bounding_box() for mark in page.locator(".request mark").all())
    assert left["x"] < 640 < right["x"]

    tab_to(page, "#attempts tr:nth-child(2) a[aria-label$='as B']")
    page.keyboard.press("Enter")
    expect(page.locator("#parting mark")).to_have_count(0)
    expect(page.locator("#attempts tr:nth-child(2) [aria-current]")).to_be_focused()


def test_the_table_works_from_the_keyboard_and_its_address_can_be_shared(page, view):
    page.goto(view(graded_store()) + "episodes")
    page.keyboard.press("/")
    page.keyboard.type("levl >= 1\n")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'level'?")
    expect(page.locator("#where")).to_be_focused()
    expect(page.locator("#where")).to_have_value("levl >= 1")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("level >= 1\n")
    expect(page.locator(".pager")).to_contain_text("of 96 episodes")

    tab_to(page, "th a[href*=reward]")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-sort=descending] a")).to_have_text("Reward")
    expect(page.locator("[aria-sort] a")).to_be_focused()
    page.keyboard.press("]")
    expect(page.locator(".pager")).to_contain_text("51\N{EN DASH}96")
    assert query(page) == {"where": "level >= 1", "sort": "-reward", "page": "2"}
    rows = page.locator("tbody th").all_inner_texts()
    page.reload()
    expect(page.locator("tbody th")).to_have_text(rows)
    page.go_back()
    expect(page.locator(".pager")).to_contain_text("1\N{EN DASH}50")
    page.wait_for_load_state()
    tab_to(page, "tbody a")
    page.keyboard.press("Enter")
    expect(page.locator(".turn .reward")).to_have_text("reward 1")


def test_the_overview_breaks_down_by_a_tag_and_reads_out_its_charts(page, view):
    page.goto(view(graded_store()) + "?where=level+%3E%3D+3")
    page.get_by_label("Break down by").select_option("level")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#breakdown tbody th")).to_have_text(["3", "4"])
    page.wait_for_load_state()
    page.locator(".plot").last.hover()
    expect(page.locator(".reading").last).to_have_text("version 1: 87.5%")


def test_an_empty_store_fills_in_as_a_run_writes_until_it_is_paused(page, view, tmp_path):
    page.clock.install()
    with relive.EpisodeStore(tmp_path / "run.db") as store:
        page.goto(view(tmp_path / "run.db"))
        expect(page.locator("h1")).to_have_text("This store holds no episodes yet")
        store.add(task="first", reward=1.0)
        page.clock.fast_forward("10:00")
        expect(page.locator(".tile b").first).to_have_text("1")
        expect(page.locator("#where")).to_be_visible()

        page.get_by_role("button", name="Following").click()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        store.add(task="second", reward=1.0)
        page.clock.fast_forward("10:00")
        page.get_by_role("button", name="Paused").click()
        assert requests == []
        page.clock.fast_forward("10:00")
        expect(page.locator(".tile b").first).to_have_text("2")


def test_an_empty_buffer_fills_in_too(page, view, tmp_path):
    page.clock.install()
    buffer = relive.ReplayBuffer(10, path=tmp_path / "live")
    page.goto(view(tmp_path / "live"))
    expect(page.locator("h1")).to_have_text("This buffer holds no steps yet")
    add_episode(buffer, [1.0, 2.0], "terminated")
    soon(page, page.locator("main"), "Mean return")
    expect(page.locator(".tile b").nth(2)).to_have_text("3")


def test_the_slider_goes_through_real_atari_frames(page, view):
    from ale_py.vector_env import AtariVectorEnv

    env = AtariVectorEnv("breakout", num_envs=1)
    stacks = [env.reset(seed=0)[0][0].copy()]
    stacks += [env.step(np.array([1 + time % 3]))[0][0].copy() for time in range(20)]
    env.close()
    buffer = relive.ReplayBuffer(64, fields={"obs": relive.Field(stack_axis=0, compress=True)})
    buffer.extend(obs=stacks[:-1], next_obs=stacks[1:], reward=np.arange(20))
    assert not np.array_equal(stacks[2][-1], stacks[19][-1])

    def assert_shown(step, plane):
        expect(page.locator("#step")).to_have_attribute("data-step", str(step))
        pixels = page.locator(".frame img").evaluate(
            """async image => {
                await image.decode();
                const canvas = new OffscreenCanvas(84, 84).getContext("2d");
                canvas.drawImage(image, 0, 0);
                return canvas.getImageData(0, 0, 84, 84).data.filter((_, i) => i % 4 == 0).join();
            }"""
        )
        assert list(map(int, pixels.split(","))) == stacks[step][plane].ravel().tolist()

    page.goto(view(buffer) + "episode?step=0")
    tab_to(page, "#slider")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    assert_shown(2, -1)
    expect(page.locator(".reading")).to_have_text("step 2: 2")
    page.get_by_role("button", name="Play").click()
    expect(page).to_have_url(re.compile("step=19"))
    assert_shown(19, -1)
    page.get_by_role("link", name="0", exact=True).click()
    expect(page.locator(".stack [aria-current]")).to_have_text("0")
    assert_shown(19, 0)


def test_stored_markup_is_only_ever_text(page, view):
    store, buffer = relive.EpisodeStore(), relive.ReplayBuffer(4)
    call = {"id": MARKUP, "function": {"name": MARKUP, "arguments": MARKUP}}
    steps = [
        {"role": MARKUP, "content": MARKUP, "tool_calls": [call], MARKUP: MARKUP},
        {"role": "tool", "content": MARKUP * 20, "tool_call_id": MARKUP},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "/x.png"}}]},
    ]
    store.add(id=MARKUP, task=MARKUP, group=MARKUP, steps=steps, tags={MARKUP: MARKUP[:40]})
    buffer.add({MARKUP: [np.nan, 1.0], f"{MARKUP}!": np.zeros((6, 6))})
    buffer.metadata = {MARKUP: MARKUP}
    page.goto(view(store))
    for url in (page.url, view(buffer)):
        pages = [
            answer.body.decode() for answer in crawl(url, 22).values() if b"<main" in answer.body
        ]
        assert len(pages) > 10
        injected = page.evaluate(
            """pages => pages.map(text => new DOMParser().parseFromString(text, "text/html"))
                .flatMap(page => [...page.querySelectorAll("body script, [onerror], main img")])
                .map(element => element.outerHTML)
                .filter(html => !html.includes('src="data:image/png'))""",
            pages,
        )
        assert injected == []
    page.get_by_role("link", name="Episodes").first.click()
    page.locator("tbody a").first.click()
    expect(page.locator(".turn > .text").first).to_have_text(MARKUP)
    expect(page.locator("h1")).to_have_text(f"Task {MARKUP}")
    assert page.title() != "1"


# The least contrast of any text with what lies behind it, as WCAG defines it.
CONTRAST = """() => {
    const paint = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const light = (colours) => {
        for (const colour of colours) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((c) => c / 255)
            .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const style = getComputedStyle;
    const behind = (e) => (e ? [...behind(e.parentElement), style(e).backgroundColor] : []);
    const leaves = [...document.querySelectorAll("body *")].filter((e) => !e.children.length);
    return Math.min(...leaves.filter((e) => e.textContent.trim()).map((e) => {
        const ratio = light([style(e)[e.matches("text") ? "fill" : "color"]]) / light(behind(e));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


def test_every_page_fits_a_phone_and_is_legible_in_light_and_dark(page, view):
    store = graded_store()
    store.add(id="wide", task="w" * 300, steps=[{"role": "user", "content": "x" * 800}])
    for id, reward in (("won", 1), ("lost", 0)):
        steps = [said("user", "A refund, please"), *called("cancel", ticket=id), *called(id)]
        store.add(id=id, task="t", group="chat", steps=steps, reward=reward)
    store.append("open", said("user", "Hello"))
    paths = ("", "episodes", "episodes?where=(", "episode?id=wide", "groups", "tools")
    paths += ("group?group=chat", "episodes?q=refund", "episode?id=won&q=refund")
    store_url, buffer_url = view(store), view(mixed_buffer())
    addresses = [store_url + path for path in paths]
    addresses += [buffer_url + path for path in ("", "episodes", "episode?step=0")]
    addresses += [view(robot_buffer(12, capacity=10)) + "episode?step=0"]
    page.set_viewport_size({"width": 360, "height": 700})
    for address in addresses:
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(CONTRAST) >= 4.5, (address, scheme)
    assert np.mean(Image.open(io.BytesIO(page.screenshot())).convert("L")) < 60
