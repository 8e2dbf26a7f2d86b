"""The line that describes a run's progress."""

from caption_assets.library.display import ProgressText
from caption_assets.pipeline.options import Progress


def test_the_rate_counts_from_the_first_finished_row():
    text = ProgressText()
    lines = [
        text.describe(Progress(expected=4, captioned=done), now)
        for now, done in [(0, 0), (49.75, 0), (50, 1), (55, 1), (60, 2)]
    ]
    assert lines[2:] == ["1 of 4 rows", "1 of 4 rows", "2 of 4 rows, 0.1 rows/s, 20 s left"]
