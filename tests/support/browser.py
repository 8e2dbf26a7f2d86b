"""A real Chromium that can reach nothing but loopback."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.needs import program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_LOOPBACK = {"127.0.0.1", "localhost", "::1"}


@contextmanager
def browser_page(width=1360, height=900, **context_options):
    """A Playwright page. `page.outside` lists the URLs beyond loopback that it asked for, each of
    which was aborted, and `page.errors` its uncaught exceptions.

    While it is open this thread has a running event loop, so `asyncio.run` cannot be called.
    """
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        try:
            viewport = {"width": width, "height": height}
            context = browser.new_context(viewport=viewport, **context_options)
            context.set_default_timeout(120_000)
            page = context.new_page()
            page.outside, page.errors = [], []

            def abort(route):
                page.outside.append(route.request.url)
                route.abort()

            context.route(_is_outside, abort)
            page.on("pageerror", lambda error: page.errors.append(str(error)))
            yield page
        finally:
            browser.close()


def _is_outside(url):
    parts = urlsplit(url)
    return parts.scheme not in ("file", "data", "blob") and parts.hostname not in _LOOPBACK
