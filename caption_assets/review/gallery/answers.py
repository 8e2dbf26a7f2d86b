"""What the server answers to each of the page's requests for JSON. Every function blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice
from typing import Any, TypeVar

import msgspec

from caption_assets.errors import UsageError
from caption_assets.review.gallery.catalogue import Catalogue, Stale
from caption_assets.review.gallery.describing import Describer, terms
from caption_assets.review.gallery.overview import overview
from caption_assets.review.gallery.pictures import Pictures
from caption_assets.review.gallery.redo_runs import RedoRuns
from caption_assets.review.gallery.rows import RowName
from caption_assets.review.gallery.saving import Action, Correction, Saver
from caption_assets.review.gallery.search import Filters, PageRequest, Shaping
from caption_assets.review.gallery.trainer import ExportPreview
from caption_assets.review.history import Done, changes, row_history

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5
"""A request for rows then answers with the search's progress, and the page asks again."""
_CHANGES_LISTED = 200


@dataclass(frozen=True)
class GalleryRequest:
    """One request, taken apart."""

    catalogue: Catalogue
    filters: Filters
    place: PageRequest
    shaping: Shaping
    since: str = ""
    name: RowName | None = None
    body: bytes = b""

    @property
    def row(self) -> RowName:
        assert self.name
        return self.name

    def decoded(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (msgspec.DecodeError, UnicodeError):
            raise UsageError(
                "The text could not be read. Remove any broken characters, and try again."
            ) from None

    def describer(self) -> Describer:
        return Describer(self.catalogue, self.filters, self.shaping)


class _Undo(msgspec.Struct):
    """With no number, the last change in force, or with `again` the last undo."""

    number: int | None = None
    again: bool = False


@dataclass(frozen=True)
class Answers:
    """One method for each path."""

    saver: Saver
    runs: RedoRuns
    pictures: Pictures

    def overview(self, asked: GalleryRequest) -> object:
        return overview(asked.catalogue, asked.since, self.runs.state())

    def rows(self, asked: GalleryRequest) -> object:
        """`rows` is null until the page is full or the search is over. Past the end, the last
        page is given. With a `count` of 0, it waits for the total alone."""
        listing = asked.catalogue.listing(asked.filters, asked.place)
        start, count = asked.place.start, asked.place.count
        is_ready = listing.wait_for(start + count if count else float("inf"), _PATIENCE_SECONDS)
        state: dict[str, Any] = {"finished": listing.is_finished, "total": listing.total}
        state |= {"progress": listing.progress, "rows": None}
        if not (is_ready and count):
            return state
        if start >= listing.total:
            start = max(listing.total - 1, 0) // count * count
        places = [(chunk.shard.id, row) for chunk, row in listing.rows(start, start + count)]
        describer = asked.describer()
        entries, rows = describer.rows(places, asked.place.compare)
        self.pictures.expect(asked.catalogue.snapshot, entries)
        return state | {"start": start, "rows": rows, "export_problem": describer.preview.problem}

    def terms(self, asked: GalleryRequest) -> object:
        return terms(asked.catalogue, asked.catalogue.listing(asked.filters, asked.place))

    def changes(self, asked: GalleryRequest) -> object:
        made = (one for one in changes(asked.catalogue.now().edits) if not one.undoes)
        return [one._asdict() for one in islice(made, _CHANGES_LISTED)]

    def history(self, asked: GalleryRequest) -> object:
        now = asked.catalogue.now()
        events = row_history(now.snapshot, now.edits, asked.catalogue.entry(asked.row, now))
        return [event._asdict() for event in events]

    def edit(self, asked: GalleryRequest) -> object:
        try:
            entry, done = self.saver.save(asked.catalogue, asked.row, asked.decoded(Correction))
        except Stale as error:
            error.described = error.now and asked.describer().one(error.now)
            raise
        return _told(done) | {"row": asked.describer().one(entry)}

    def draft(self, asked: GalleryRequest) -> object:
        """What an export would make of a caption that is still being typed."""
        now, typed = asked.catalogue.now(), asked.decoded(Correction)
        entry = asked.catalogue.entry(asked.row, now)
        return ExportPreview(now, asked.shaping).of(replace(entry, edit=typed.text))

    def preview(self, asked: GalleryRequest) -> object:
        action = asked.decoded(Action)
        found = self.saver.preview(asked.catalogue, asked.filters, asked.place, action)
        examples = [{"key": key, "parts": list(_parts(*texts))} for key, *texts in found.examples]
        return vars(found) | {"examples": examples}

    def act(self, asked: GalleryRequest) -> object:
        action = asked.decoded(Action)
        return _told(self.saver.act(asked.catalogue, asked.filters, asked.place, action))

    def undo(self, asked: GalleryRequest) -> object:
        which = asked.decoded(_Undo)
        return _told(self.saver.undo(asked.catalogue, which.number, again=which.again))


def _parts(before: str, after: str) -> Iterator[tuple[str, str]]:
    """The difference, word by word, as stretches that are the `same`, or in `del` or `ins`."""
    old, new = (re.findall(r"\w+|\W", text) for text in (before, after))
    for kind, start, stop, new_start, new_stop in SequenceMatcher(None, old, new).get_opcodes():
        if stop > start:
            yield "same" if kind == "equal" else "del", "".join(old[start:stop])
        if new_stop > new_start and kind != "equal":
            yield "ins", "".join(new[new_start:new_stop])


def _told(done: Done) -> dict[str, Any]:
    return {"number": done.number, "message": done.message}
