"""Taking a change back. An undo is a change too, so it can be undone, and it deletes nothing."""

from collections.abc import Callable

from msgspec.structs import replace

from caption_assets.errors import UsageError
from caption_assets.review.current import Current
from caption_assets.review.history import KINDS, Done, action_of, changes, position_of, timelines
from caption_assets.review.redo import next_redo_number
from caption_assets.review.replaced_records import keep_replaced, replaced_pairs, replaced_tables
from caption_assets.store.edits import EditBatch, EditState, next_generation
from caption_assets.store.records import content_hash, content_hashes
from caption_assets.store.replacements import save_replacement
from caption_assets.units import counted

_CHANGED_AGAIN = "All that it did has been changed again since. Undo those changes first."


def last_change(now: Current) -> int:
    """The newest change that is in force. Undoing again and again goes further back."""
    for change in changes(now.edits):
        if change.undoes or change.undone_by:
            continue
        if not (redo := now.edits.batches[change.number].redo) or any(replaced_pairs(now, redo)):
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
        listing = now.snapshot.dataset.command("undo", "--list")
        raise UsageError(f"There is no change {number}. To list the changes: {listing}")
    if any(change.number == number and change.undone_by for change in changes(now.edits)):
        raise UsageError(f"Change {number} has been undone already.")
    done = Done(action=_undoing(now.edits, number))
    if target.redo:
        _put_records_back(now, number, done, notify)
        return done
    done.number = now.follower.commit(lambda latest: _opposite(latest, number, done))
    if done.number is None:
        raise UsageError(_CHANGED_AGAIN)
    for old, new in now.follower.state().batches[done.number].rules.items():
        save_replacement(now.snapshot.dataset.storage, old, new)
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
    snapshot, replaced = now.snapshot, now.edits.batches[number].redo
    redo, redone_again = 0, _redone_since(now, number)
    for chunk, pairs in replaced_pairs(now, replaced):
        # The copy of a picture that is gone comes up a second time.
        unseen = [pair for pair in pairs if not (redo and pair[0].redo == redo)]
        same = [pair for pair in unseen if content_hash(pair[0].pictures) not in redone_again]
        done.kept += len(unseen) - len(same)
        if not same:
            continue
        if not redo:
            # A higher number makes reuse prefer these outputs to the ones that they displace.
            redo = next_redo_number(snapshot, notify)
            batch = EditBatch(captions={}, action=done.action, undoes=number, redo=redo)
            done.number = now.log(batch)
        keep_replaced(snapshot, redo, chunk, [record for record, _ in same])
        # A reply that is still on its way will take the next generation, so these pass over it.
        earlier = (replace(then, generation=one.generation + 1, redo=redo) for one, then in same)
        snapshot.results.commit(list(map(next_generation, earlier)))
        done.rows += len(same)
    if not redo:
        raise UsageError(
            _CHANGED_AGAIN
            if done.kept
            else "The captions from before that redo cannot be put back: their pictures or the "
            "recipe have changed since, or `prune --deleted` has removed them."
        )
    if (gone := sum(map(len, replaced_tables(snapshot, replaced))) - done.rows - done.kept) > 0:
        done.note = f"Could not reach {counted(gone, 'row')}, now gone or changed."
    done.needs_reconciling = True


def _redone_since(now: Current, number: int) -> set[str | None]:
    """The pictures of the later redos that are in force."""
    later = (one for one in changes(now.edits) if one.number > number)
    redos = (
        now.edits.batches[one.number].redo for one in later if not (one.undoes or one.undone_by)
    )
    tables = (table for redo in redos if redo for table in replaced_tables(now.snapshot, redo))
    return {content for table in tables for content in content_hashes(table["pictures"])}
