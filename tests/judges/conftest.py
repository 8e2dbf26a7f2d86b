import pytest

from caption_assets.steps.judges import match, scorer
from tests.judges.helpers import StandInSiglip


@pytest.fixture
def siglip(monkeypatch):
    """Stands in for the model alone: the scorer's thread and batches are the real ones."""
    model = StandInSiglip()
    monkeypatch.setattr(scorer, "_scorers", {})
    monkeypatch.setattr(scorer.Scorer, "_load", lambda *_: model)
    monkeypatch.setattr(match, "NEEDS", ())
    return model
