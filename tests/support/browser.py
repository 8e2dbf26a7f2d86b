"""A real Chromium that can reach nothing but loopback."""

from contextlib import closing, contextmanager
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
def chromium():
    """While it is open this thread has a running event loop, so `asyncio.run` cannot be called."""
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        with closing(browser):
            yield browser


@contextmanager
def page_in(browser, width=1360, height=900, **context_options):
    """A Playwright page. `page.outside` lists the URLs beyond loopback that it asked for, each of
    which was aborted, and `page.errors` its uncaught exceptions."""
    viewport = {"width": width, "height": height}
    with closing(browser.new_context(viewport=viewport, **context_options)) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.outside, page.errors = [], []

        def abort(route):
            page.outside.append(route.request.url)
            route.abort()

        context.route(_is_outside, abort)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page


@contextmanager
def browser_page(*size, **options):
    """A page in a Chromium of its own."""
    with chromium() as browser, page_in(browser, *size, **options) as page:
        yield page


def _is_outside(url):
    parts = urlsplit(url)
    return parts.scheme not in ("file", "data", "blob") and parts.hostname not in _LOOPBACK
