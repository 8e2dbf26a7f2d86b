"""reuse look-ups, and finishing one chunk, at 10M rows against 100,000

The other chunks' files are hard links to one, and their key files hold random keys.
"""

import random
from contextlib import ExitStack, closing
from functools import partial
from itertools import product

from benchmarks.scale.measuring import timed, working_in
from benchmarks.scale.stores import (
    captioned_rows,
    index_results,
    link_results,
    made_once,
    opened,
    url_lists,
    write_results,
)
from caption_assets.store.accounting import count
from caption_assets.store.key_files import Keys
from caption_assets.store.key_index import KeyIndex
from caption_assets.store.keys import output_marks
from caption_assets.store.records import from_table
from caption_assets.store.row_reader import read_table

FEW, MANY = 100_000, 10_000_000
LAYOUTS = {"many shards": 10_000, "one shard": MANY}
"""The most rows in a shard."""
_LOOK_UPS = 1000
_SAMPLES = 5
"""In each round, since one takes only milliseconds."""


def measure(bench):
    sizes = few, many = FEW, bench.rows or MANY
    folders = {n: made_once(bench.data / f"{n}-keyed-rows", partial(_make, n)) for n in sizes}
    snapshots = {(way, n): opened(folders[n] / way) for way, n in product(LAYOUTS, sizes)}
    with ExitStack() as stack, working_in(folders[few]):
        indexes = {}
        for at, snapshot in snapshots.items():
            indexes[at] = stack.enter_context(closing(KeyIndex(snapshot.dataset.storage)))
            indexes[at].catch_up(print)

        def one_round():
            for _, layout, rows in product(range(_SAMPLES), LAYOUTS, sizes):
                at = layout, rows
                finishing, looking = _finish_last(snapshots[at], indexes[at])
                yield at, finishing
                yield ("look-up", rows), looking

        seconds, _ = bench.medians(one_round)
    labels = {"look-up": f"{_LOOK_UPS:,} hits and as many misses"}
    for name in ("look-up", *LAYOUTS):
        label = labels.get(name, f"finishing a chunk, {name}")
        bench.ratio(label, seconds[name, many], seconds[name, few], 2)


def _make(rows, folder):
    for layout, most in LAYOUTS.items():
        (folder / layout).mkdir()
        with working_in(folder / layout):
            snapshot = url_lists(folder / layout, -(-rows // most), min(rows, most))
            first, *others, _ = snapshot.chunks()
            link_results(snapshot, others, write_results(snapshot, [first]))
            index_results(snapshot)


def _finish_last(snapshot, index):
    """The cost of all that the store does for a chunk, and then of looking its rows up."""
    *_, chunk = snapshot.chunks(snapshot.shards[-1:])
    results, table = snapshot.results, captioned_rows(snapshot, chunk, random.getrandbits(32))
    records = from_table(table)
    keys = [key for key, _ in output_marks(table)]
    keys += [random.getrandbits(63) for _ in keys]

    def finish():
        assert not results.chunk_files(chunk)
        results.commit(records[:500])
        path = results.seal(chunk, records[500:])
        index.add([Keys.of_result_file(path, read_table(results.storage, path))])
        return count(chunk, results.table(chunk))

    try:
        tally, finishing = timed(finish)
        found, looking = timed(index.find, keys)
    finally:
        results.storage.delete(file.path for file in results.chunk_files(chunk))
    assert (tally.captioned, tally.missing, len(found)) == (chunk.total, 0, _LOOK_UPS)
    return finishing, looking
