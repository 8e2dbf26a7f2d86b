"""What a finished dataset looks like."""

from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot
from tests.support.cli import status


def captions(name):
    """The records' texts, in source order."""
    snapshot = Snapshot(Store().dataset(name))
    return [
        record.outputs[-1].text
        for chunk in snapshot.chunks()
        for record in sorted(snapshot.results.records(chunk), key=lambda record: record.row)
    ]


def assert_each_row_has_its_own_caption(name, rows):
    assert (status(name)["captioned"], status(name)["missing"]) == (rows, 0)
    assert captions(name) == [f"A picture of number {number}." for number in range(rows)]
