"""Datasets of URL lists whose result files are written directly. Nothing is downloaded."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from caption_assets.media.info import PictureInfo
from caption_assets.store import key_files, key_index, result_files
from caption_assets.store.accounting import account
from caption_assets.store.counts import SharedCounts, counted
from caption_assets.store.datasets import Store
from caption_assets.store.key_files import Covered, Keys
from caption_assets.store.records import SCHEMA, Output, Record, to_table
from caption_assets.store.snapshot import Snapshot
from tests.support.datasets import added
from tests.support.endpoint import StandIn

SHARD_ROWS = 100_000
FLAGGED_EVERY = 50
_SENTENCES, _SENTENCE_WORDS, _CAPTION_SENTENCES = 200_000, 15, 4


def made_once(folder, make):
    """`folder`, which `make` fills unless an earlier benchmark has finished doing so."""
    if not (folder / "made").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / "made").touch()
    return folder


def opened(folder):
    return Snapshot(Store(folder / "captions").dataset("set"))


def copies_of(write, folder, shards):
    """A source of `shards` hard links to the one Parquet file that `write(path)` makes."""
    (folder / "source").mkdir()
    write(first := folder / "source/00000.parquet")
    for number in range(1, shards):
        os.link(first, first.with_stem(f"{number:05}"))


def url_lists(folder, shards, rows):
    """A dataset of `shards` hard links to one list, with no results yet."""
    table = pa.table({"url": _urls("list", np.arange(rows))})
    copies_of(partial(pq.write_table, table), folder, shards)
    with StandIn() as endpoint:
        return added(folder / "source", endpoint, store=folder / "captions")


def write_results(snapshot, chunks, records=None):
    """A sealed file for each chunk, as `Results.write` leaves it, less the wait for the disk."""

    def write(chunk):
        table = (records or captioned_rows)(snapshot, chunk)
        name, data = result_files.encode(table, chunk.start, chunk.stop)
        path = _sealed_folder(snapshot, chunk) / name
        path.write_bytes(data)
        return path

    _sentences()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(write, chunks))


def link_results(snapshot, chunks, originals):
    """Give each chunk a hard link to one of `originals`, in rotation."""
    for number, chunk in enumerate(chunks):
        original = originals[number % len(originals)]
        name = f"{chunk.start:09}-{chunk.stop - 1:09}_{original.name.split('_')[1]}"
        os.link(original, _sealed_folder(snapshot, chunk) / name)


def index_results(snapshot):
    """The key files and counts that runs would have left for linked results: two random keys for
    each row, and the first chunk's tally for every chunk."""
    storage, stored, rng = snapshot.dataset.storage, snapshot.stored(), np.random.default_rng(0)
    [tally] = account(snapshot, [stored[0][0]]).values()
    counts = {}
    for chunk, files in stored:
        counts |= counted(chunk, files, tally)
    SharedCounts(snapshot).add(counts)
    each = 2 * tally.total
    step = -(-key_index.FULL_KEYS // each)
    for start in range(0, len(stored), step):
        files = [Covered(file.path, 0, 0, True) for _, [file] in stored[start : start + step]]
        entries = np.zeros(len(files) * each, key_files.ENTRY)
        entries["key"] = rng.integers(0, 2**63, len(entries), np.uint64)
        entries["file"] = np.arange(len(entries)) // each
        name, data = key_files.encode(Keys(files, entries))
        storage.write(f"{key_index.FOLDER}/{name}", data)


def _sealed_folder(snapshot, chunk):
    name = result_files.sealed_folder(chunk.start, chunk.stop)
    folder = Path(snapshot.dataset.storage.root, snapshot.results.folder, chunk.shard.id, name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def captioned_rows(snapshot, chunk, seed=0):
    """The chunk's records, each with its own hash, URL and 60-word caption."""
    rows = np.arange(chunk.start, chunk.stop)
    count, ones = len(rows), pa.array(np.arange(len(rows) + 1, dtype=np.int32))
    rng = np.random.default_rng([int(chunk.shard.id, 16), chunk.start, seed])
    same = _one_record(snapshot).take(np.zeros(count, int)).to_batches()[0]
    urls = _urls(f"{chunk.shard.id}-{seed}", rows)
    hashes = np.frombuffer(rng.bytes(32 * count).hex().encode(), "S64")
    pictures = with_fields(
        same["pictures"].values,
        sha256=pa.array(hashes, pa.string()),
        bytes=pa.array(rng.integers(20_000, 900_000, count)),
        width=pa.array(rng.integers(300, 2000, count, np.int32)),
        height=pa.array(rng.integers(300, 2000, count, np.int32)),
        url=urls,
    )
    flagged = np.cumsum([0, *(rows % FLAGGED_EVERY == 0)], dtype=np.int32)
    flags = pa.ListArray.from_arrays(flagged, ["retried_loop"] * flagged[-1])
    sentences = _sentences().take(rng.integers(0, _SENTENCES, count * _CAPTION_SENTENCES))
    outputs = with_fields(
        same["outputs"].values,
        text=_joined(sentences, _CAPTION_SENTENCES, ". "),
        flags=flags,
        prompt_tokens=pa.array(rng.integers(200, 1200, count)),
        completion_tokens=pa.array(rng.integers(60, 110, count)),
    )
    columns = {
        "shard": pa.repeat(chunk.shard.id, count),
        "row": rows,
        "key": pc.utf8_slice_codeunits(urls, len("https://pictures.invalid/")),
        "flags": flags,
        "pictures": pa.ListArray.from_arrays(ones, pictures),
        "metadata": pc.binary_join_element_wise('{"url": "', urls, '"}', ""),
        "time": pa.array(same["time"][0].value + 16 * rows, SCHEMA.field("time").type),
        "outputs": pa.ListArray.from_arrays(ones, outputs),
    }
    return pa.table([columns.get(name, same[name]) for name in SCHEMA.names], schema=SCHEMA)


@cache
def _one_record(snapshot):
    stage = snapshot.recipe.stages[0]
    output = Output(
        stage=stage.name,
        field=stage.field,
        prompt=stage.settings.prompts[0],
        text="",
        model="stand-in",
        endpoint="http://127.0.0.1:8000/v1",
        fingerprint=stage.fingerprint,
        finish_reason="stop",
    )
    record = Record(
        shard="",
        row=0,
        key="",
        status="captioned",
        pictures=(PictureInfo(sha256="", bytes=0, format="JPEG"),),
        time=datetime.now(UTC),
        host="benchmark",
        run_id="00000000-0000-0000-0000-000000000000",
        outputs=(output,),
    )
    return to_table([record])


@cache
def _sentences():
    """Of made-up words, with the lengths and frequencies that English ones have."""
    rng = np.random.default_rng(0)
    ranks = np.arange(1, 8001)
    letters = list("eeettaaooiinnsshrrdlcumwfgypbvk")
    words = pa.array(["".join(rng.choice(letters, 2 + int(np.log(rank) / 1.4))) for rank in ranks])
    chosen = rng.choice(len(ranks), _SENTENCES * _SENTENCE_WORDS, p=1 / ranks / np.sum(1 / ranks))
    return _joined(words.take(chosen), _SENTENCE_WORDS, " ")


def _joined(texts, each, separator):
    offsets = np.arange(0, len(texts) + 1, each, dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, texts), separator)


def with_fields(structs, **fields):
    arrays = [fields.get(name, structs.field(name)) for name in structs.type.names]
    return pa.StructArray.from_arrays(arrays, fields=list(structs.type))


def _urls(folder, rows):
    numbers = pa.array(rows).cast(pa.string())
    return pc.binary_join_element_wise(f"https://pictures.invalid/{folder}/", numbers, ".jpg", "")
