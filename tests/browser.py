"""Headless Chromium, for the operator's page and the reports."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM_PATH = shutil.which("chromium")
DESKTOP, PHONE = {"width": 1366, "height": 900}, {"width": 390, "height": 800}

expect.set_options(timeout=30_000)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH)


@contextmanager
def open_page(browser, url, viewport=DESKTOP, **options):
    """Yield a page at `url`. Fail on a script error, a dialog, or a request to another URL prefix."""
    errors, allowed_prefixes = [], (url, "data:")
    with browser.new_context(viewport=viewport, **options) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.on(
            "request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url)
        )
        page.goto(url)
        yield page
    assert not errors


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
