"""A real browser for tests: Chromium or Chrome on PATH, or the one named by TEST_BROWSER."""

import os
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from playwright.sync_api import Page, expect, sync_playwright

from tailwatch.network import is_loopback
from tests.support.programs import program

NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
TIMEOUT_MS = 30_000


@dataclass
class Tab:
    page: Page
    console_errors: list[str] = field(default_factory=list)
    outside_requests: list[str] = field(default_factory=list)

    def check(self):
        """Fail on a console error or a request to another host since the last check."""
        errors, requests = self.console_errors, self.outside_requests
        self.console_errors, self.outside_requests = [], []
        assert not errors, f"console errors: {errors}"
        assert not requests, f"requests to other hosts: {requests}"


def find_browser():
    named = os.environ.get("TEST_BROWSER")
    return program(named) if named else program(*NAMES)


@contextmanager
def open_browser():
    path = find_browser()
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path,
            args=["--disable-background-networking", "--no-proxy-server", "--disable-gpu"],
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_tab(browser, **options):
    """A tab with its own cache. The block fails on a console error or a request to another host.

    A test that expects a console error checks `console_errors` and then clears it.
    """
    with browser.new_context(**{"viewport": {"width": 1366, "height": 768}, **options}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        tab = Tab(context.new_page())

        def on_console(message):
            if message.type == "error":
                tab.console_errors.append(message.text)

        def on_request(request):
            host = urlsplit(request.url).hostname
            if host and not is_loopback(host):
                tab.outside_requests.append(request.url)

        tab.page.on("console", on_console)
        tab.page.on("pageerror", lambda error: tab.console_errors.append(str(error)))
        tab.page.on("request", on_request)
        yield tab
        tab.check()


@contextmanager
def browser_page(**options):
    """A browser with one tab, checked as by `open_tab`. Yields the Playwright page."""
    with open_browser() as browser, open_tab(browser, **options) as tab:
        yield tab.page
