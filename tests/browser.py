"""Fixtures for tests in a real browser: Chromium from the PATH, driven by Playwright."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

DESKTOP = {"width": 1280, "height": 900}
PHONE = {"width": 375, "height": 740}


@pytest.fixture(scope="module")
def browser():
    # Module scope, not session scope: Playwright holds the thread's event loop while it runs.
    candidates = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if (executable := next(candidates, None)) is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def open_checked_page(browser, **options):
    """Yield a page, and fail at the end on any console error or request to another host.

    `page.errors` lists them; a test that expects an error must remove it from the list.
    """
    with browser.new_context(**{"viewport": DESKTOP, **options}) as context:
        errors = []

        def record_console_error(message):
            if message.type == "error":
                errors.append(f"console: {message.text}")

        def record_external_request(request):
            if urlsplit(request.url).hostname not in (None, "127.0.0.1", "localhost"):
                errors.append(f"request: {request.url}")

        context.on("console", record_console_error)
        context.on("request", record_external_request)
        context.on("weberror", lambda error: errors.append(f"script: {error.error}"))
        page = context.new_page()
        page.errors = errors
        yield page
        assert errors == []


@pytest.fixture
def page(browser):
    with open_checked_page(browser) as page:
        yield page
