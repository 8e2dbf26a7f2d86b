"""These tests share one Chromium. Its event loop has this thread, so runs go through `aside`."""

import pytest
from playwright.sync_api import expect

from tests.judges.conftest import siglip
from tests.support.browser import chromium, page_in

__all__ = ["siglip"]


@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=120_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with page_in(browser) as opened:
        yield opened
        assert (opened.outside, opened.errors) == ([], [])
