import pytest

from caption_assets.engines import limits
from tests.support.endpoint import StandIn


@pytest.fixture
def short_waits(monkeypatch):
    """Only pauses are shortened. A limit that ends a run is shortened by the test that meets it."""
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(limits, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(limits, "LONGEST_PAUSE_SECONDS", 0.05)
    for name in ("REFUSED_SECONDS", "FIRST_ANSWER_SECONDS", "GREETING_SECONDS"):
        monkeypatch.setattr(limits, name, 120)
    monkeypatch.delenv("CAPTION_ASSETS_API_KEY", raising=False)


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def other():
    with StandIn() as stand_in:
        yield stand_in
