"""Reads many members of an archive in few requests."""

from collections.abc import Callable, Iterable

BATCH_BYTES = 8 << 20
"""A reader gathers rows until their members take this much."""
REMOTE_GAP = 256 << 10
"""Fetching this much that is not wanted costs less than another request."""


def read_spans(
    read_at: Callable[[int, int], bytes], spans: Iterable[tuple[int, int]], gap: int
) -> dict[int, bytes]:
    """The bytes of each (offset, size), by offset. Spans within `gap` come in one read."""
    groups: list[list[tuple[int, int]]] = []
    for start, size in sorted(dict(spans).items()):
        end = start + size
        if (
            groups
            and start - groups[-1][-1][1] <= gap
            and end - groups[-1][0][0] <= 2 * BATCH_BYTES
        ):
            groups[-1].append((start, end))
        else:
            groups.append([(start, end)])
    data = {}
    for group in groups:
        first = group[0][0]
        read = read_at(first, group[-1][1] - first)
        data.update({start: read[start - first : end - first] for start, end in group})
    return data
