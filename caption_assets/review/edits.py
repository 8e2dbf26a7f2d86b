"""A person's caption for a row: finding the row, and keeping its record in step with the edit."""

import difflib
import glob
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from caption_assets.errors import UsageError
from caption_assets.review.selection import Query, Sheet, entry_at, plain_key, sheets
from caption_assets.sources.base import Shard
from caption_assets.store.chunks import Chunk, split_shard
from caption_assets.store.edits import (
    BY_HAND,
    captioned_by_hand,
    failed_by_model,
    load_edits,
    next_generation,
    reopened,
    save_edits,
)
from caption_assets.store.entries import Entry
from caption_assets.store.manifest import Place
from caption_assets.store.records import Record, content_hash
from caption_assets.store.results import Results
from caption_assets.store.revision import Revision

MAX_EDIT_CHARACTERS = 100_000
WITHDRAWN = "edit_withdrawn"
"""The reason on a row that is missing again, because an edit was its only caption."""
_JOB_ID = re.compile(r"(.+):chunk:\d+:idx:(\d{1,18})")
_MOST_NAMED = 5


def find_row(revision: Revision, name: str) -> Entry:
    """The row with this job_id or key, or the row of the picture at this path."""
    edits = load_edits(revision.dataset.storage)
    if entry := _by_job_id(revision, edits, name):
        return entry
    for key in dict.fromkeys([name, _key_of_path(revision, name)]):
        found: dict[str, Entry] = {}
        for sheet in sheets(revision, edits):
            for entry in sheet.entries(sheet.matching(Query(keys=[glob.escape(key)]))):
                found.setdefault(content_hash(entry.record.pictures), entry)
            if len(found) > 1:
                ids = ", ".join(entry.job_id for entry in list(found.values())[:_MOST_NAMED])
                raise UsageError(f"Several pictures have the key '{key}'. Give a job_id: {ids}.")
        if found:
            return found.popitem()[1]
    raise UsageError(
        f"No row of {revision.name} that has been through a run has the key or job_id '{name}'. "
        + _hint(revision, name)
    )


def _by_job_id(revision: Revision, edits: Mapping[str, str], name: str) -> Entry | None:
    if match := _JOB_ID.fullmatch(name.strip()):
        named = [shard for shard in revision.shards if revision.place(shard).name == match[1]]
        for chunk in revision.chunks(named):
            if chunk.start <= int(match[2]) < chunk.stop:
                return entry_at(revision, edits, chunk, int(match[2]))
    return None


def _key_of_path(revision: Revision, name: str) -> str:
    with suppress(ValueError):
        return Path(name).absolute().relative_to(revision.manifest.listing.root).as_posix()
    return name.replace("\\", "/").removeprefix("./")


def _hint(revision: Revision, name: str) -> str:
    first = next(sheets(revision, {}), None)
    if first is None:
        return "Caption it first, with `caption-assets run`."
    keys = first.table["key"][:1000].to_pylist()
    if close := difflib.get_close_matches(plain_key(name)[:200], keys, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Its keys look like '{keys[0]}'."


def why_not_editable(record: Record) -> str | None:
    if record.pictures and (record.status != "failed" or failed_by_model(record)):
        return None
    return f"{record.key} has no usable picture ({record.reason}), so it cannot have a caption."


def checked_edit(entry: Entry, text: str) -> str:
    if problem := why_not_editable(entry.record):
        raise UsageError(problem)
    key, text = entry.record.key, text.strip()
    if not text:
        raise UsageError(f"The caption for {key} is empty. Write one, or withdraw the edit.")
    if len(text) > MAX_EDIT_CHARACTERS:
        raise UsageError(f"The caption for {key} is over {MAX_EDIT_CHARACTERS:,} characters long.")
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"The caption for {key} is not valid text. Give it in UTF-8.")
    return text


def save_edit(revision: Revision, entry: Entry, text: str | None) -> None:
    """Set the row's caption, or with None withdraw it. `reconcile` must follow."""
    caption = None if text is None else checked_edit(entry, text)
    save_edits(revision.dataset.storage, {content_hash(entry.record.pictures): caption})


def save_many(
    revision: Revision, written: Iterable[tuple[Entry, str]], notify: Callable[[str], None]
) -> int:
    """Save each caption that can be, and count the new ones. `reconcile` must follow."""
    chosen: dict[str, tuple[str, str, bool]] = {}
    for entry, text in written:
        try:
            text = checked_edit(entry, text)
        except UsageError as error:
            notify(f"Left out: {error}")
            continue
        key, content = entry.record.key, content_hash(entry.record.pictures)
        twin, first, _ = chosen.setdefault(content, (key, text, text != entry.edit))
        if first != text:
            notify(f"Left out: {key} is the same picture as {twin}, whose caption both now have.")
    new = {content: text for content, (_, text, is_new) in chosen.items() if is_new}
    if new:
        save_edits(revision.dataset.storage, new)
    return len(new)


def reconcile(revision: Revision) -> None:
    """Make every recipe's records agree with the edits, since a dataset may return to any."""
    edits = load_edits(revision.dataset.storage)
    size = revision.manifest.chunk_size
    for results in Results.of_all_recipes(revision.dataset.storage):
        chunks = list(_stored_chunks(results, size))
        for chunk, files in zip(chunks, results.files_by_chunk(chunks, size), strict=True):
            if files:
                reconcile_sheet(results, Sheet(chunk, results.table(chunk, None, files), "", edits))


def reconcile_sheet(results: Results, sheet: Sheet) -> None:
    """An edited row that the model failed becomes captioned, and missing once it has no edit."""
    failed, by_hand = sheet.equal("status", "failed"), sheet.flagged(BY_HAND)
    if not (failed.any() or by_hand.any()):
        return
    records = []
    for entry in sheet.entries(np.flatnonzero(np.where(sheet.edited, failed, by_hand))):
        if entry.edit is None:
            records.append(reopened(entry.record, WITHDRAWN))
        elif failed_by_model(entry.record):
            records.append(next_generation(captioned_by_hand(entry.record)))
    if records:
        results.commit(records)


def _stored_chunks(results: Results, size: int) -> Iterator[Chunk]:
    """Ranges over all that is stored: a row that the manifest now leaves out may come back."""
    for shard_id, files in results.files().items():
        rows = max((file.stop for file in files), default=0)
        shard = Shard(id=shard_id, kind="", path="", rows=rows)
        yield from split_shard(shard, Place(name="", asset=""), None, size, "")
