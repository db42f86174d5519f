from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from tests.episodes.conftest import cluster, make_store, new_url, store  # noqa: F401
from tests.support import missing_service
from tests.viewer.browser import find_chromium, launch


@pytest.fixture
def view():
    """Starts a viewer on a free port, and gives its address."""
    from relive.viewer import Viewer

    with ExitStack() as stack:
        yield lambda source, **options: stack.enter_context(Viewer(source, **options)).url


# For the package alone: Playwright runs an event loop, which other tests must not find running.
@pytest.fixture(scope="package")
def browser():
    if find_chromium() is None or find_spec("playwright") is None:
        missing_service("Chromium or playwright is not installed: run .ci/chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser, view):
    """A tab. A script's error, a breach of the policy or a request elsewhere fails the test."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 800}), []
    tab = context.new_page()

    def note_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            faults.append(request.url)

    tab.on("console", note_message)
    tab.on("request", note_request)
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("response", lambda response: response.status < 500 or faults.append(response))
    yield tab
    context.close()
    assert faults == []
