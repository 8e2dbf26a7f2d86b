"""The first three promises hold after any mix of changes, crashes and losses."""

import os
import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from caption_assets.errors import StoreError
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.run import caption
from caption_assets.store.accounting import account, missing_rows
from caption_assets.store.local_storage import LocalStorage
from caption_assets.store.results import Results
from tests.support.datasets import (
    added,
    asked,
    caption_missing,
    captioned_numbers,
    delete_caches,
    result_files,
    tally,
)
from tests.support.pictures import painted, write_parquet

NUMBERS = st.lists(st.integers(0, 40), min_size=1, max_size=8)


def numbers_in_files(dataset):
    """Every number that some sound result file has a caption for, whatever its shard."""
    tables = [
        results.load(file)
        for results in Results.of_all_recipes(dataset.storage)
        for files in results.files().values()
        for file in files
    ]
    rows = [row for table in tables if table is not None for row in table["outputs"].to_pylist()]
    return {int(output["text"].split()[-1].rstrip(".")) for row in rows for output in row}


def machine(endpoint, monkeypatch, root):
    class Dataset(RuleBasedStateMachine):
        @initialize(numbers=NUMBERS, loose=st.booleans())
        def start(self, numbers, loose):
            os.chdir(tempfile.mkdtemp(dir=root))
            self.numbers, self.loose, self.chunk_size, self.layouts = numbers, loose, 4, 0
            self.lay_out(1)

        def lay_out(self, shards):
            shutil.rmtree("data", ignore_errors=True)
            Path("data").mkdir()
            self.layouts += 1
            if self.loose:
                for position, number in enumerate(self.numbers):
                    copy = self.numbers[:position].count(number)
                    file = Path(f"data/{position % shards}-{copy}-{number}.jpg")
                    file.write_bytes(painted(number))
                    os.utime(file, (1, 1))
            for shard in range(0 if self.loose else min(shards, len(self.numbers))):
                path = Path(f"data/{self.layouts}-{shard}.parquet")
                write_parquet(path, self.numbers[shard::shards], row_group_size=3)
            self.sync()

        def sync(self):
            self.snapshot = added("data", endpoint, chunk_size=self.chunk_size)

        @rule(numbers=NUMBERS)
        def add(self, numbers):
            self.numbers = self.numbers + numbers
            self.lay_out(1)

        @precondition(lambda self: len(self.numbers) > 1)
        @rule(step=st.integers(2, 4))
        def remove(self, step):
            self.numbers = [n for position, n in enumerate(self.numbers) if position % step]
            self.lay_out(1)

        @rule(shards=st.integers(1, 4), chunk_size=st.integers(1, 9), order=st.randoms())
        def reshard(self, shards, chunk_size, order):
            self.numbers, self.chunk_size = (
                order.sample(self.numbers, len(self.numbers)),
                chunk_size,
            )
            self.lay_out(shards)

        @rule(limit=st.none() | st.integers(1, 9))
        def run(self, limit):
            paid = numbers_in_files(self.snapshot.dataset)
            caption_missing(self.snapshot, limit=limit)
            requests = asked(endpoint)
            assert len(requests) == len(set(requests))
            assert not paid & set(requests)
            assert limit or tally(self.snapshot).missing == 0

        @rule(operations=st.integers(0, 12))
        def crash(self, operations):
            """From some step on, nothing more reaches the store: as if the process had died."""
            before, steps = set(captioned_numbers(self.snapshot)), iter(range(operations))

            def dying(operation):
                def wrapper(storage, *arguments):
                    if "/claims/" not in f"/{arguments[0]}" and next(steps, None) is None:
                        raise StoreError("died")
                    return operation(storage, *arguments)

                return wrapper

            events = caption(self.snapshot, account(self.snapshot), Options("crash"))
            with monkeypatch.context() as patch, closing(events):
                patch.setattr(LocalStorage, "commit_seconds", 0)
                patch.setattr(LocalStorage, "write", dying(LocalStorage.write))
                patch.setattr(LocalStorage, "delete", dying(LocalStorage.delete))
                with suppress(StoreError):
                    list(events)
            shutil.rmtree("captions/set/claims", ignore_errors=True)
            assert before <= set(captioned_numbers(self.snapshot))
            asked(endpoint)

        @precondition(lambda _: result_files())
        @rule(position=st.integers(0, 20), cut=st.booleans())
        def lose_a_file(self, position, cut):
            files = sorted(result_files(), key=lambda file: file.name[:19])
            file = files[position % len(files)]
            file.write_bytes(file.read_bytes()[:-9]) if cut else file.unlink()

        @rule()
        def lose_the_caches(self):
            before = tally(self.snapshot)
            delete_caches()
            assert tally(self.snapshot) == before

        @invariant()
        def every_row_is_accounted_for_by_the_files(self):
            found, done = tally(self.snapshot), captioned_numbers(self.snapshot)
            missing = sum(
                len(rows) for _, rows in missing_rows(self.snapshot, account(self.snapshot))
            )
            assert (found.total, found.failed) == (len(self.numbers), 0)
            assert (found.captioned, found.missing) == (len(done), missing)
            assert len(done) + missing == len(self.numbers)
            assert missing or sorted(done) == sorted(self.numbers)

    return Dataset


def test_the_promises_hold_after_every_step(endpoint, monkeypatch, tmp_path):
    run_state_machine_as_test(
        machine(endpoint, monkeypatch, tmp_path),
        settings=settings(
            max_examples=12, stateful_step_count=14, suppress_health_check=list(HealthCheck)
        ),
    )
