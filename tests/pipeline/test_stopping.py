"""A run that is stopped between a row's reply and its record."""

from pathlib import Path

import pytest

from caption_assets.errors import JobError
from caption_assets.pipeline import rows
from tests.support.datasets import added, caption_missing, tally
from tests.support.pictures import write_parquet


def test_the_row_is_plainly_missing_and_not_said_to_await_a_stage(endpoint, monkeypatch):
    async def stop():
        raise JobError("Stopped.")

    snapshot = added(write_parquet(Path("a.parquet"), [1]), endpoint)
    monkeypatch.setattr(rows, "end_phase", stop)
    with pytest.raises(JobError):
        caption_missing(snapshot)
    assert (endpoint.count, tally(snapshot).missing, tally(snapshot).retryable) == (1, 1, {})
