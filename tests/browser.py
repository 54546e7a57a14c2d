"""Pages in headless Chromium. Use `with open_page(url) as page:`, which gives Playwright's Page."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

HTML_KEY = '</script><img src=x onerror="window.injected=1"><b>pump</b>'


@contextmanager
def open_page(url, **options):
    """Fails the test if the page raises, logs an error, runs HTML_KEY or asks another site."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        reason = "browser tests did not run: there is no chromium on PATH"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    own = url if url.startswith("file:") else "/".join(url.split("/")[:3]) + "/"
    problems = []

    def guard(route):
        if route.request.url.startswith(own):
            route.continue_()
        else:
            problems.append(f"asked for {route.request.url}")
            route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options})
        page.route("**/*", guard)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.goto(url)
        yield page
        assert not page.evaluate("() => window.injected || document.images.length")
        assert problems == []
