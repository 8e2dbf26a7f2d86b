"""Taking a change back. An undo is a change too, so it can be undone, and it deletes nothing."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from caption_assets.errors import UsageError
from caption_assets.review.current import Current
from caption_assets.review.history import KINDS, Done, action_of, changes, position_of, timelines
from caption_assets.review.redo import next_redo_number
from caption_assets.review.replaced_records import has_replaced, keep_replaced, replaced_tables
from caption_assets.store.edits import EditBatch, EditState, next_generation
from caption_assets.store.records import Record, content_hash, from_table
from caption_assets.store.replacements import save_replacement
from caption_assets.store.table import Entry


def last_change(now: Current) -> int:
    """The newest change that is in force. Undoing again and again goes further back."""
    for change in changes(now.edits):
        redo = now.edits.batches[change.number].redo
        if not (
            change.undoes or change.undone_by or (redo and not has_replaced(now.revision, redo))
        ):
            return change.number
    raise UsageError("There is no change left to undo.")


def last_undo(now: Current) -> int:
    """The newest undo that is in force. Undoing it makes its change again."""
    undos = [change.undone_by for change in changes(now.edits) if not change.undoes]
    if not any(undos):
        raise UsageError("There is nothing to redo.")
    return max(undos)


def undo(now: Current, number: int, notify: Callable[[str], None]) -> Done:
    """A row that has been changed again since keeps that later change."""
    target = now.edits.batches.get(number)
    if target is None or not action_of(target):
        listing = now.revision.dataset.command("undo", "--list")
        raise UsageError(f"There is no change {number}. To list the changes: {listing}")
    if any(change.number == number and change.undone_by for change in changes(now.edits)):
        raise UsageError(f"Change {number} has been undone already.")
    done = Done(action=_undoing(now.edits, number))
    if target.redo:
        _put_records_back(now, number, done, notify)
        return done
    done.number = now.follower.commit(lambda latest: _opposite(latest, number, done))
    if done.number is None:
        raise UsageError("All that it did has been changed again since. Undo those changes first.")
    for old, new in now.follower.state().batches[done.number].rules.items():
        save_replacement(now.revision.dataset.storage, old, new)
    done.needs_reconciling = bool(target.captions)
    return done


def _undoing(edits: EditState, number: int) -> str:
    undone = True
    while edits.batches[number].undoes in edits.batches:
        number, undone = edits.batches[number].undoes, not undone
    return f"{'Undid' if undone else 'Redid'}: {action_of(edits.batches[number])}"


def _opposite(edits: EditState, number: int, done: Done) -> EditBatch | None:
    batch, kept = EditBatch(captions={}, action=done.action, undoes=number), set()
    restored = set()
    for kind in (kind for kind in KINDS if getattr(edits.batches[number], kind)):
        for name, steps in timelines(edits, kind).items():
            if (at := position_of(number, steps)) is None:
                continue
            if name in kept or steps[-1].origin != steps[at].origin:
                kept.add(name)
                continue
            restored.add(name)
            getattr(batch, kind)[name] = steps[at - 1].value
            batch.derived += [name] if kind == "captions" and steps[at - 1].is_derived else []
    # A run forgets where a picture was once its edit is withdrawn, and must know it again.
    places = {p: c for one in edits.batches.values() for p, c in one.addresses.items() if c}
    batch.addresses = {
        place: content
        for place, content in places.items()
        if batch.captions.get(content) and place not in edits.addresses
    }
    done.rows, done.kept = len(restored), len(kept - restored)
    return batch if restored else None


def _put_records_back(now: Current, number: int, done: Done, notify: Callable[[str], None]) -> None:
    """The captions that they displace are kept in turn. Edits lie above both, and are untouched."""
    revision, size = now.revision, now.revision.manifest.chunk_size
    chunks = {(chunk.shard.id, chunk.number): chunk for chunk in revision.chunks()}
    redo = 0
    for table in replaced_tables(revision, now.edits.batches[number].redo):
        before = {record.row: record for record in from_table(table)}
        shard_id = table["shard"][0].as_py()
        places = ((shard_id, at) for at in sorted({row // size for row in before}))
        for own in now.tables(chunks[place] for place in places if place in chunks):
            found = own.entries(np.intersect1d(list(before), own.chunk.wanted()))
            if not (same := [one.record for one in found if _shows(one, before[one.record.row])]):
                continue
            if not redo:
                # A higher number makes reuse prefer these outputs to the ones that they displace.
                redo = next_redo_number(revision, notify)
                batch = EditBatch(captions={}, action=done.action, undoes=number, redo=redo)
                done.number = now.log(batch)
            keep_replaced(revision, redo, own.chunk, same)
            earlier = (replace(before[r.row], generation=r.generation, redo=redo) for r in same)
            revision.results.commit(list(map(next_generation, earlier)))
            done.rows += len(same)
    if not redo:
        raise UsageError(
            "The captions from before that redo cannot be put back: their rows or the recipe have "
            "changed since, or `prune --deleted` has removed them."
        )
    done.needs_reconciling = True


def _shows(entry: Entry, then: Record) -> bool:
    return content_hash(entry.record.pictures) == content_hash(then.pictures)
