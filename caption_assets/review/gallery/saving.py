"""Makes the changes that the gallery asks for, unless the page that sent them is out of date."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from typing import Literal

import msgspec

from caption_assets.errors import CaptionAssetsError
from caption_assets.review import bulk
from caption_assets.review.current import Current
from caption_assets.review.edits import reconcile, reconcile_chunk, save_edit, with_captions
from caption_assets.review.gallery.catalogue import PICTURE_CHANGED, Catalogue, Stale
from caption_assets.review.gallery.comparing import tables_in
from caption_assets.review.gallery.redo_runs import RedoRuns
from caption_assets.review.gallery.rows import RowName
from caption_assets.review.gallery.search import Filters, PageRequest
from caption_assets.review.history import Done
from caption_assets.review.likenesses import keep_likenesses
from caption_assets.review.previews import Preview
from caption_assets.review.redo import mark_for_redo
from caption_assets.review.rules import preview_rule, set_rule
from caption_assets.review.undo import last_change, last_undo, undo
from caption_assets.store.edits import BY_HAND, laid_over
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

_PREVIEW_ROWS = 5000
_SWEEP_PATIENCE_SECONDS = 2


class Correction(msgspec.Struct):
    """The body of a request that saves or withdraws the edit of one caption."""

    position: int
    replaces: str | None
    """The text that the page showed there. None where the row had no caption."""
    text: str | None
    """None withdraws the edit."""
    dismissed: str | None = None
    """The text of the row's sidecar, if the person has chosen against it."""


class Action(msgspec.Struct):
    """The body of a request that changes many rows, or previews that."""

    kind: Literal[
        "replace", "rule", "add_tag", "remove_tag", "withdraw", "redo",
        "leave_out", "put_back", "review", "unreview",
    ]  # fmt: skip
    rows: list[RowName] = []
    all: bool = False
    """Whether it is for all the tab's matches, in which case `rows` are the exceptions."""
    text: str = ""
    new: str = ""
    regex: bool = False
    first: bool = False
    previewed: str = ""
    """The fingerprint of the preview that the person saw, if they waited for one."""

    def rewrite(self) -> bulk.Rewrite:
        if self.kind == "replace":
            return bulk.replacing(self.text, self.new, regex=self.regex)
        return bulk.tagging(self.text, remove=self.kind == "remove_tag", first=self.first)


class Saver:
    """Makes one change at a time. Every call blocks."""

    def __init__(
        self, background: ThreadPoolExecutor, runs: RedoRuns, notify: Callable[[str], None]
    ) -> None:
        self._background = background
        self._runs = runs
        self._notify = notify
        self._lock = threading.Lock()
        self._sweep: Future[None] | None = None

    def save(
        self, catalogue: Catalogue, name: RowName, correction: Correction
    ) -> tuple[Entry, Done]:
        snapshot = catalogue.snapshot
        with self._lock:
            now = catalogue.now()
            entry = catalogue.entry(name, now)
            if _has_another_picture_now(snapshot, entry):
                raise Stale(PICTURE_CHANGED)
            shown: dict[int, str | None] = {**laid_over(entry.edit, entry.model_captions)}
            if (correction.position, correction.replaces) not in (shown or {0: None}).items():
                raise Stale("This caption has changed since you began.", entry)
            edit = with_captions(entry, {correction.position: correction.text})
            done = save_edit(now, entry, edit, dismissed=correction.dismissed)
            reconcile_chunk(snapshot.results, entry.chunk, now.follower.state())
            by_model = entry.record.status == "captioned" and BY_HAND not in entry.record.flags
            done.needs_reconciling = correction.text is None or not by_model
        keep_likenesses(snapshot, done.newly_edited)
        if done.needs_reconciling:
            self._reconcile_soon(snapshot)
        return entry, done

    def preview(
        self, catalogue: Catalogue, filters: Filters, place: PageRequest, action: Action
    ) -> Preview:
        now = catalogue.now()
        if action.kind == "rule":
            return preview_rule(now, action.text, action.new, _PREVIEW_ROWS)
        rows = _chosen(catalogue, now, filters, place, action)
        return bulk.preview(now, rows, action.rewrite(), _PREVIEW_ROWS)

    def act(
        self, catalogue: Catalogue, filters: Filters, place: PageRequest, action: Action
    ) -> Done:
        with self._lock:
            now, kind = catalogue.now(), action.kind
            rows = () if kind == "rule" else _chosen(catalogue, now, filters, place, action)
            if kind == "rule":
                done = set_rule(now, action.text, action.new)
            elif kind in ("leave_out", "put_back"):
                done = bulk.leave_out(now, rows, put_back=kind == "put_back")
            elif kind in ("review", "unreview"):
                done = bulk.mark_reviewed(now, rows, reviewed=kind == "review")
            elif kind == "withdraw":
                done = bulk.withdraw(now, rows)
            elif kind == "redo":
                done = self._redo(catalogue, now, rows)
            else:
                done = _rewrite(now, rows, action)
        return self._settled(catalogue.snapshot, done)

    def undo(self, catalogue: Catalogue, number: int | None, *, again: bool) -> Done:
        with self._lock:
            now = catalogue.now()
            done = undo(now, number or (last_undo if again else last_change)(now), self._notify)
        return self._settled(catalogue.snapshot, done)

    def _redo(self, catalogue: Catalogue, now: Current, rows: Iterable[Entry]) -> Done:
        if catalogue.is_superseded():
            raise Stale("The dataset has a newer revision. Reload the page to caption rows again.")
        marked = mark_for_redo(now, rows, self._notify)
        if marked.rows:
            self._runs.start()
        if marked.edited:
            marked.action += f". Your edits will still win in {marked.edited:,} of them"
        return Done(marked.number, marked.action, marked.rows)

    def _settled(self, snapshot: Snapshot, done: Done) -> Done:
        """A small dataset is in step before the page looks again."""
        if done.needs_reconciling:
            wait([self._reconcile_soon(snapshot)], _SWEEP_PATIENCE_SECONDS)
        if done.newly_edited:
            self._background.submit(keep_likenesses, snapshot, done.newly_edited)
        return done

    def _reconcile_soon(self, snapshot: Snapshot) -> Future[None]:
        """For copies in other chunks and recipes. It reads every result, so no request waits."""

        def sweep() -> None:
            try:
                reconcile(snapshot)
            except CaptionAssetsError as error:
                self._notify(str(error))

        if self._sweep:
            self._sweep.cancel()
        self._sweep = self._background.submit(sweep)
        return self._sweep


def _rewrite(now: Current, rows: Iterable[Entry], action: Action) -> Done:
    """A run, a command or another tab may have changed these captions since their preview."""
    how, rest = action.rewrite(), iter(rows)
    first = list(islice(rest, _PREVIEW_ROWS))
    if action.previewed and action.previewed != bulk.preview(now, first, how).fingerprint:
        raise Stale("The captions have changed since the preview, so nothing was applied.")
    return bulk.rewrite(now, chain(first, rest), how)


def _chosen(
    catalogue: Catalogue, now: Current, filters: Filters, place: PageRequest, action: Action
) -> Iterable[Entry]:
    if not action.all:
        return catalogue.entries(now, action.rows)
    tables = catalogue.tables(now, catalogue.whole_listing(filters, place).by_chunk())
    spared = {name[:2] for name in action.rows}
    entries = (entry for table in tables for entry in table.entries())
    return (entry for entry in entries if (entry.record.shard, entry.record.row) not in spared)


def _has_another_picture_now(shown: Snapshot, entry: Entry) -> bool:
    """Whether a later snapshot has given the row's key to another picture, and lost this one."""
    latest = Snapshot(shown.dataset)
    if latest.manifest.number == shown.manifest.number:
        return False
    row = {"content": RowName.of(entry).content}
    is_replaced = False
    for table in tables_in(latest, shown, [entry]):
        if len(table.where("content = $content", row)):
            return False
        same_key = table.where("key = $key AND content IS NOT NULL", {"key": entry.record.key})
        is_replaced |= bool(len(same_key))
    return is_replaced
