"""A person's caption for a row: finding the row, and keeping its record in step with the edit."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import UsageError
from caption_assets.pipeline.edit_keeper import address_in, locate_edits
from caption_assets.review.current import Current
from caption_assets.review.history import Done
from caption_assets.review.likenesses import keep_likenesses
from caption_assets.review.selection import Query, plain_key
from caption_assets.settings.schemas import schema_validator
from caption_assets.sources.base import Shard
from caption_assets.steps.column_types import TEXT
from caption_assets.store.chunks import Chunk, split_shard
from caption_assets.store.datasets import Dataset
from caption_assets.store.edits import (
    BY_HAND,
    REVIEW_EDIT,
    TOOK_IN,
    EditBatch,
    Edits,
    EditState,
    PartialEdit,
    captioned_by_hand,
    failed_by_model,
    load_edits,
    next_generation,
    reopened,
    save_batch,
)
from caption_assets.store.lost_edits import LostEdit, lost_edits
from caption_assets.store.manifest import Place
from caption_assets.store.records import Record, content_hash
from caption_assets.store.result_files import ResultFile
from caption_assets.store.results import Results
from caption_assets.store.sidecars import one_line
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ChunkTable, Entry, ResultsTable
from caption_assets.units import counted

MAX_EDIT_CHARACTERS = 100_000
WITHDRAWN = "edit_withdrawn"
"""The reason on a row that is missing again, because an edit was its only caption."""
_JOB_ID = re.compile(r"(.+):chunk:\d+:idx:(\d{1,18})")
_MOST_NAMED = 5


def find_row(now: Current, name: str) -> Entry:
    """The row with this job_id or key, or the row of the picture at this path."""
    snapshot, results = now.snapshot, now.results
    if entry := _by_job_id(results, name):
        return entry
    for key in filter(None, dict.fromkeys([name, _key_of_path(snapshot, name)])):
        found: dict[str, Entry] = {}
        for table in results.chunks():
            for entry in table.entries(Query(key=key).rows_of(table, now)):
                found.setdefault(content_hash(entry.record.pictures), entry)
            if len(found) > 1:
                ids = ", ".join(entry.job_id for entry in list(found.values())[:_MOST_NAMED])
                raise UsageError(f"Several pictures have the key '{key}'. Give a job_id: {ids}.")
        if found:
            return found.popitem()[1]
    raise UsageError(
        f"No row of {snapshot.name} that has been through a run has the key or job_id '{name}'. "
        + _hint(results, name)
    )


def _by_job_id(results: ResultsTable, name: str) -> Entry | None:
    snapshot = results.snapshot
    if match := _JOB_ID.fullmatch(name.strip()):
        named = [shard for shard in snapshot.shards if snapshot.place(shard).name == match[1]]
        for chunk in snapshot.chunks(named):
            if chunk.start <= int(match[2]) < chunk.stop:
                return results.entry(chunk, int(match[2]))
    return None


def _key_of_path(snapshot: Snapshot, name: str) -> str:
    with suppress(ValueError):
        return Path(name).absolute().relative_to(snapshot.manifest.listing.root).as_posix()
    return name.replace("\\", "/").removeprefix("./")


def _hint(results: ResultsTable, name: str) -> str:
    first = next(results.chunks(), None)
    if first is None:
        return f"Caption it first, with `{results.snapshot.dataset.command('run')}`."
    keys = first.records["key"][:1000].to_pylist()
    if close := difflib.get_close_matches(plain_key(name)[:200], keys, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Its keys look like '{keys[0]}'."


def why_not_editable(record: Record) -> str | None:
    if record.pictures and (record.status != "failed" or failed_by_model(record)):
        return None
    return f"{record.key} has no usable picture ({record.reason}), so it cannot have a caption."


def checked_edit(snapshot: Snapshot, entry: Entry, text: str) -> str:
    if problem := why_not_editable(entry.record):
        raise UsageError(problem)
    if isinstance(text, PartialEdit):
        parts = text.parts.items()
        return PartialEdit.of({at: checked_edit(snapshot, entry, part) for at, part in parts})
    key, text = entry.record.key, text.strip()
    if not text:
        raise UsageError(f"The caption for {key} is empty. Write one, or withdraw the edit.")
    if len(text) > MAX_EDIT_CHARACTERS:
        raise UsageError(f"The caption for {key} is over {MAX_EDIT_CHARACTERS:,} characters long.")
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"The caption for {key} is not valid text. Give it in UTF-8.")
    schema = snapshot.recipe.caption_stage.schema
    return text if schema == TEXT else _checked_json(key, text, schema)


def _checked_json(key: str, text: str, schema: Mapping[str, Any]) -> str:
    """On one line, as a model's answer is stored."""
    try:
        value = json.loads(text)
        line = json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
        error = next(schema_validator(schema).iter_errors(value), None)
    except (ValueError, RecursionError):
        raise UsageError(
            f"The recipe has a json_schema, so the caption for {key} must be JSON that fits it."
        ) from None
    if error:
        raise UsageError(
            f"The caption for {key} breaks json_schema at {error.json_path}: {error.message[:200]}."
        )
    return line


def save_edit(
    now: Current, entry: Entry, text: str | None, *, dismissed: str | None = None
) -> Done:
    """Set the row's caption, which marks it as reviewed, or with None withdraw it.

    `dismissed` is the text of a sidecar that the person rejects. `settle` must follow.
    """
    key, content = entry.record.key, content_hash(entry.record.pictures)
    batch, done = EditBatch(captions={}), Done(rows=1, needs_reconciling=True)
    if text is None:
        batch.captions[content], batch.action = None, f"Withdrew the edit of {key}"
    elif not (dismissed and text == entry.edit):
        add_to_batch(batch, entry, checked_edit(now.snapshot, entry, text))
        batch.action, done.newly_edited = f"Edited {key}", [entry]
    if text is not None or dismissed:
        batch.reviewed[content] = digest(entry.stored_captions)
    if dismissed:
        batch.dismissed[content], batch.action = dismissed, f"Set aside the sidecar of {key}"
        if text is None and entry.edit is None:
            del batch.captions[content]
        elif text is None:
            batch.action += ", and withdrew its edit"

    def build(latest: EditState) -> EditBatch | None:
        return batch if latest.times.get(content) == now.edits.times.get(content) else None

    done.number, done.action = now.follower.commit(build), batch.action
    if done.number is None:
        raise UsageError(f"The caption of {key} was changed at this very moment. Try again.")
    return done


def settle(snapshot: Snapshot, done: Done) -> None:
    """The slow part of a change, which is already safe in the store."""
    if done.needs_reconciling:
        reconcile(snapshot)
    keep_likenesses(snapshot, done.newly_edited)


def with_captions(entry: Entry, texts: Mapping[int, str | None]) -> str | None:
    """The row's edit once captions are set by position, or with None given back to the model."""
    parts: dict[int, str | None]
    if isinstance(entry.edit, PartialEdit):
        parts = {**entry.edit.parts, **texts}
    elif entry.edit is None and len(entry.model_captions) > 1:
        parts = dict(texts)
    else:
        return texts[0]
    written = {at: text for at, text in parts.items() if text is not None}
    return PartialEdit.of(written) if written else None


def save_many(
    snapshot: Snapshot, written: Iterable[tuple[Entry, str]], notify: Callable[[str], None]
) -> int:
    """Save each caption that can be, and count the new ones. `reconcile` must follow."""
    state = Edits(snapshot.dataset.storage).state()
    chosen: dict[str, tuple[Entry, str]] = {}
    declined: dict[str, list[str]] = {}
    for entry, text in written:
        try:
            text = checked_edit(snapshot, entry, text)
        except UsageError as error:
            notify(f"Left out: {error}")
            continue
        key, content = entry.record.key, content_hash(entry.record.pictures)
        is_rival = entry.edit not in (None, text)
        if state.has_dismissed(content, text):
            cause = f"you have set the sidecar of {key} aside"
        elif is_rival and (content, one_line(text)) in state.replaced:
            cause = f"the sidecar of {key} holds an edit that you have since replaced"
        elif is_rival and (content, text) in state.declined:
            cause = f"{key} is the same picture as {state.keys[content]}, whose caption both have"
        elif (twin := chosen.setdefault(content, (entry, text)))[1] != text:
            cause = f"{key} is the same picture as {twin[0].record.key}, whose caption both have"
            declined.setdefault(content, []).append(text)
        else:
            continue
        notify(f"Left out: {cause}. To use its text: {snapshot.dataset.command('edit', key, text)}")
    if new := [(entry, text) for entry, text in chosen.values() if text != entry.edit]:
        _save(snapshot, [(entry, _keeping_parts(entry, text)) for entry, text in new], declined)
    return len(new)


def _keeping_parts(entry: Entry, text: str) -> str:
    """A sidecar holds the first caption, and must not undo a person's edits of the others."""
    if isinstance(entry.edit, PartialEdit) and not isinstance(text, PartialEdit):
        return PartialEdit.of(entry.edit.parts | {0: text})
    return text


def take_from(snapshot: Snapshot, other: Dataset, notify: Callable[[str], None]) -> int:
    """Copy another dataset's edits, except where this one has, or has withdrawn, its own."""
    theirs, own = load_edits(other.storage), Edits(snapshot.dataset.storage).state()
    new = theirs.keys() - own.captions.keys() - own.withdrawn

    def written() -> Iterator[tuple[Entry, str]]:
        for table in ResultsTable(snapshot).chunks() if new else ():
            has_edit = [content in new for content in table.table["content"].to_pylist()]
            for entry in table.entries(table.rows[has_edit]):
                yield entry, theirs[content_hash(entry.record.pictures)]

    return save_many(snapshot, written(), notify)


def _save(
    snapshot: Snapshot, edits: Sequence[tuple[Entry, str]], declined: dict[str, list[str]]
) -> None:
    action = f"{TOOK_IN} {counted(len(edits), 'edit')}"
    batch = EditBatch(captions={}, declined=declined, action=action)
    for entry, text in edits:
        add_to_batch(batch, entry, text)
    save_batch(snapshot.dataset.storage, batch)
    keep_likenesses(snapshot, [entry for entry, _ in edits])


def add_to_batch(batch: EditBatch, entry: Entry, text: str) -> None:
    content = content_hash(entry.record.pictures)
    batch.captions[content], batch.keys[content] = text, entry.record.key
    batch.seen[content] = digest(entry.stored_captions)
    batch.addresses[address_in(entry.chunk, entry.record)] = content


def find_lost_edits(snapshot: Snapshot) -> list[LostEdit]:
    edits = Edits(snapshot.dataset.storage)
    locate_edits(snapshot, edits)
    return lost_edits(snapshot, edits.state())


def reconcile(snapshot: Snapshot) -> None:
    """Make every recipe's records agree with the edits, since a dataset may return to any."""
    edits = Edits(snapshot.dataset.storage).state()
    size = snapshot.manifest.chunk_size
    for results in Results.of_all_recipes(snapshot.dataset.storage):
        chunks = list(_stored_chunks(results, size))
        for chunk, files in zip(chunks, results.files_by_chunk(chunks, size), strict=True):
            if files:
                reconcile_chunk(results, chunk, edits, files)


def reconcile_chunk(
    results: Results, chunk: Chunk, edits: EditState, files: list[ResultFile] | None = None
) -> None:
    """An edited row that the model failed becomes captioned, and missing once it has no edit.

    A row loses `review_edit` once a person has saved or withdrawn its edit.
    """
    table = ChunkTable(chunk, results.table(chunk, files=files), edits.captions)
    out_of_step = f"""list_contains(flags, '{REVIEW_EDIT}')
        OR if(edit IS NULL, list_contains(flags, '{BY_HAND}'),
              status = 'failed' OR reason = '{WITHDRAWN}')"""
    records = []
    for entry in table.entries(table.where(out_of_step)):
        record = entry.record
        if content_hash(record.pictures) not in edits.to_review:
            record = replace(record, flags=tuple(f for f in record.flags if f != REVIEW_EDIT))
        if entry.edit is not None and failed_by_model(record):
            record = captioned_by_hand(record)
        elif entry.edit is not None and record.reason == WITHDRAWN:
            record = replace(captioned_by_hand(record), detail=None)
        if entry.edit is None and BY_HAND in record.flags:
            records.append(reopened(record, WITHDRAWN))
        elif record != entry.record:
            records.append(next_generation(record))
    if records:
        results.commit(records)


def _stored_chunks(results: Results, size: int) -> Iterator[Chunk]:
    """Ranges over all that is stored: a row that the manifest now leaves out may come back."""
    for shard_id, files in results.files().items():
        rows = max((file.stop for file in files), default=0)
        shard = Shard(id=shard_id, kind="", path="", rows=rows)
        yield from split_shard(shard, Place(name="", asset=""), None, size, "")
