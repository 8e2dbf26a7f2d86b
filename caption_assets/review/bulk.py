"""Changes to many rows at once, for the gallery and the command line. Each is one step to undo."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from caption_assets.digests import digest
from caption_assets.errors import UsageError
from caption_assets.review.current import Current
from caption_assets.review.edits import add_to_batch, checked_edit, with_captions
from caption_assets.review.expressions import by_expression
from caption_assets.review.history import Done
from caption_assets.review.previews import Preview, previewed
from caption_assets.review.tags import with_tag, without_tag
from caption_assets.steps.column_types import TEXT
from caption_assets.store.edits import BY_HAND, EditBatch, EditState, Exclusion, laid_over
from caption_assets.store.records import content_hash
from caption_assets.store.replacements import phrase_pattern, substituted
from caption_assets.store.table import Entry
from caption_assets.units import counted

MOST_ROWS = 100_000
"""Every reader of the dataset holds all its edits and marks in memory."""
_MOST_LIKENESSES = 2000
_MOST_ROWS_SEARCHED_FOR_COPIES = 100_000
"""Finding a picture's copies reads every row's hash, which a preview cannot wait for."""
_INSTEAD = {
    "rewrite": "A rule of `replace`, or `export --prefix`, changes any number of captions.",
    "mark": "`export --where` leaves out any number of rows.",
}


class Rewrite(NamedTuple):
    """A change to a caption's text, and how the history names it."""

    apply: Callable[[str], str]
    action: str


def checked_phrase(phrase: str) -> str:
    phrase = " ".join(phrase.split())
    if any(ord(letter) < 32 or 0xD800 <= ord(letter) <= 0xDFFF for letter in phrase):
        raise UsageError(f"{phrase!a} is not valid text. Give it in UTF-8.")
    return phrase


def replacing(old: str, new: str, *, regex: bool = False) -> Rewrite:
    """Whole words in any letter case, as a rule does, unless `old` is a regular expression."""
    if not checked_phrase(old):
        raise UsageError("Give the words to find.")
    checked_phrase(new)
    if regex:
        apply = by_expression(old, new)
    else:
        old, new = checked_phrase(old), checked_phrase(new)
        apply = partial(substituted, phrase_pattern(old), new)
    return Rewrite(apply, f"Replaced '{old}' with '{new}' in" if new else f"Removed '{old}' from")


def tagging(tags: str, *, remove: bool = False, first: bool = False) -> Rewrite:
    """`tags` may be several, with commas between them."""
    if not (each := [tag for one in tags.split(",") if (tag := checked_phrase(one))]):
        raise UsageError("Give a tag.")

    def apply(text: str) -> str:
        for tag in reversed(each) if first else each:
            text = without_tag(text, tag) if remove else with_tag(text, tag, first=first)
        return text

    named = f"the tag{'s' * (len(each) > 1)} '{', '.join(each)}'"
    return Rewrite(apply, f"Removed {named} from" if remove else f"Added {named} to")


def preview(now: Current, rows: Iterable[Entry], how: Rewrite, most: int | None = None) -> Preview:
    """What `rewrite` would do."""
    refuse_json(now)
    keys, edits = dict[str, list[str]](), dict[str, str | None]()

    def outcome(entry: Entry) -> dict[int, str]:
        edit = entry.edit
        if texts := _changes(entry, how):
            content = content_hash(entry.record.pictures)
            keys.setdefault(content, []).append(entry.record.key)
            _refuse_too_many(len(keys), "rewrite")
            edit = edits.setdefault(content, with_captions(entry, texts))
        return laid_over(edit, entry.model_captions)

    found = previewed(rows, outcome, most)
    found.note = "" if found.partial else _note_on_copies(now, keys)
    return found


def rewrite(now: Current, rows: Iterable[Entry], how: Rewrite) -> Done:
    """The new texts are stored as edits. Exact copies of a picture share theirs."""
    refuse_json(now)
    batch, keys, edited = EditBatch(captions={}), dict[str, list[str]](), list[Entry]()
    changing = ((entry, texts) for entry in rows if (texts := _changes(entry, how)))
    for entry, texts in changing:
        content = content_hash(entry.record.pictures)
        keys.setdefault(content, []).append(entry.record.key)
        _refuse_too_many(len(keys), "rewrite")
        if len(keys[content]) > 1:
            continue
        edit = with_captions(entry, texts)
        assert edit is not None
        is_derived = not now.edits.is_rewritten(content)
        # An edit that only repeats the model would hide every later caption.
        if (
            is_derived
            and list(laid_over(edit, entry.model_captions).values()) == entry.model_captions
        ):
            batch.captions[content] = None
            continue
        add_to_batch(batch, entry, checked_edit(now.snapshot, entry, edit))
        batch.derived += [content] if is_derived else []
        is_local = not any(picture.url for picture in entry.record.pictures)
        if entry.edit is None and is_local and len(edited) < _MOST_LIKENESSES:
            edited.append(entry)
    done = _save_captions(now, batch, keys, how.action)
    done.newly_edited = edited
    return done


def withdraw(now: Current, rows: Iterable[Entry]) -> Done:
    keys: dict[str, list[str]] = {}
    for entry in rows:
        if entry.edit is not None or BY_HAND in entry.record.flags:
            keys.setdefault(content_hash(entry.record.pictures), []).append(entry.record.key)
    batch = EditBatch(captions=dict.fromkeys(keys))
    return _save_captions(now, batch, keys, "Withdrew the edits of")


def _save_captions(now: Current, batch: EditBatch, keys: dict[str, list[str]], action: str) -> Done:
    """`keys` has each picture's chosen rows. One that somebody has edited since stays as it is."""
    done = Done()

    def build(latest: EditState) -> EditBatch | None:
        for content in list(batch.captions):
            if latest.times.get(content) != now.edits.times.get(content):
                done.kept += len(keys.pop(content))
                del batch.captions[content]
                batch.seen.pop(content, None)
        batch.derived = [content for content in batch.derived if content in keys]
        done.rows = sum(map(len, keys.values()))
        done.action = batch.action = f"{action} {counted(done.rows, 'row')}"
        return batch if keys else None

    done.number = now.follower.commit(build)
    done.needs_reconciling, done.note = bool(done.number), _note_on_copies(now, keys)
    return done


def _note_on_copies(now: Current, keys: dict[str, list[str]]) -> str:
    """An edit holds for every copy of its picture, and so reaches rows that were not chosen."""
    sizes = accumulate(chunk.total for chunk in now.snapshot.chunks())
    if any(rows > _MOST_ROWS_SEARCHED_FOR_COPIES for rows in sizes):
        return ""
    copies = now.copies.keys_of(keys)
    others = [key for content, own in keys.items() for key in {*copies[content]}.difference(own)]
    return f"Exact copies share a caption, so it holds for {_named(others)} too." if others else ""


def leave_out(now: Current, rows: Iterable[Entry], *, put_back: bool = False) -> Done:
    """Keep rows out of every export. An exact copy that is not among them is still exported."""
    chosen: dict[str, list[str]] = {}
    for content, entry in _with_pictures(rows):
        if now.left_out.has(entry.record) == put_back:
            chosen.setdefault(content, []).append(entry.record.key)
    copies, batch = now.copies.keys_of(chosen), EditBatch(captions={})
    keys = [key for some in chosen.values() for key in some]
    batch.action = f"{'Put back' if put_back else 'Left out'} {_named(keys)}"

    def build(latest: EditState) -> EditBatch | None:
        before = now.left_out if latest is now.edits else Current(now.snapshot).left_out
        for content, own in chosen.items():
            out = {key for key in copies[content] if before.covers(content, key)}
            out = out.difference(own) if put_back else out.union(own)
            mark = Exclusion(tuple(sorted(out)), tuple(sorted(set(copies[content]) - out)))
            batch.left_out[content] = mark if out else None
        return batch if chosen else None

    return Done(now.follower.commit(build), batch.action, len(keys))


def mark_reviewed(now: Current, rows: Iterable[Entry], *, reviewed: bool = True) -> Done:
    batch, keys = EditBatch(captions={}), []
    for content, entry in _with_pictures(rows):
        if now.edits.is_reviewed(content, entry.stored_captions) != reviewed:
            batch.reviewed[content] = digest(entry.stored_captions) if reviewed else None
            keys.append(entry.record.key)
    batch.action = f"Marked {_named(keys)} as {'reviewed' if reviewed else 'not reviewed'}"
    return Done(now.follower.commit(lambda _: batch if keys else None), batch.action, len(keys))


def _with_pictures(rows: Iterable[Entry]) -> Iterator[tuple[str, Entry]]:
    """Marks go by content, so a row whose picture was never read cannot have one."""
    for count, entry in enumerate((one for one in rows if one.record.pictures), 1):
        _refuse_too_many(count, "mark")
        yield content_hash(entry.record.pictures), entry


def _changes(entry: Entry, how: Rewrite) -> dict[int, str]:
    texts = laid_over(entry.edit, entry.model_captions).items()
    return {at: new for at, text in texts if (new := how.apply(text)) != text}


def _named(keys: list[str]) -> str:
    return keys[0] if len(keys) == 1 else counted(len(keys), "row")


def _refuse_too_many(count: int, kind: str) -> None:
    if count > MOST_ROWS:
        raise UsageError(
            f"One change takes at most {MOST_ROWS:,} rows, so nothing was changed. {_INSTEAD[kind]}"
        )


def refuse_json(now: Current) -> None:
    if now.snapshot.recipe.caption_stage.schema != TEXT:
        raise UsageError(
            f"{now.snapshot.name}'s captions are JSON, which a change of text could break. "
            "Change the prompt, or correct a row with `edit`."
        )
