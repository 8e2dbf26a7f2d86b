"""What a page's address asks for: its filters, its order, its place, and the export to preview."""

from collections.abc import Mapping
from typing import Annotated, Literal, get_args

import msgspec

from caption_assets.errors import UsageError
from caption_assets.review.columns import column_named
from caption_assets.review.gallery.listing import Order
from caption_assets.review.selection import ColumnTest, Mark, Query
from caption_assets.store.records import Status
from caption_assets.store.snapshot import Snapshot

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Text = Annotated[str, msgspec.Meta(max_length=1000)]
_WORD_COUNT = "A number of words must be a whole number, 0 or more."
_RULES = {"min": _WORD_COUNT, "max": _WORD_COUNT, "q": "Search for 1,000 letters at most."}


class Filters(msgspec.Struct, frozen=True):
    """All that decides which rows a listing has, and in what order."""

    q: _Text = ""
    without: _Text = ""
    tag: _Text = ""
    show: Literal[Mark, Status, "duplicates"] = ""
    reason: str = ""
    flag: str = ""
    min: _Count | None = None
    max: _Count | None = None
    filter: _Text = ""
    """Tests of columns, a line each."""
    sort: str = ""
    desc: bool = False

    def query(self, snapshot: Snapshot) -> Query:
        tests = filter(str.strip, self.filter.splitlines())
        return Query(
            anywhere=self.q.strip(),
            without=self.without.strip(),
            tag=self.tag.strip(),
            status=self.show if self.show in get_args(Status) else "",
            mark=next((mark for mark in get_args(Mark) if mark == self.show), ""),
            reason=self.reason,
            flag=self.flag,
            min_words=self.min,
            max_words=self.max,
            conditions=tuple(ColumnTest.parse(snapshot, test) for test in tests),
        )

    def order(self, snapshot: Snapshot) -> Order:
        if self.show == "duplicates":
            return Order(duplicates=True)
        return Order(column_named(snapshot, self.sort), self.desc) if self.sort else Order()


class PageRequest(msgspec.Struct, frozen=True):
    """Which listing is meant, and which part of it. A tab numbers its searches as `turn`."""

    tab: _Text = ""
    turn: _Count = 0
    start: _Count = 0
    count: Annotated[int, msgspec.Meta(ge=0, le=200)] = 48
    compare: str = ""


class Shaping(msgspec.Struct, frozen=True):
    """An entry of dataset.yaml's `exports`, or none, with the fields that the page can change."""

    export: str = ""
    prefix: _Text = ""
    suffix: _Text = ""
    template: _Text = ""


def parsed(query: Mapping[str, str]) -> tuple[Filters, PageRequest, Shaping]:
    for name, value in query.items():
        try:
            for kind in (Filters, PageRequest, Shaping):
                msgspec.convert({name: value}, kind, strict=False)
        except msgspec.ValidationError:
            unusable = f"The address has a value of '{name}' that cannot be used. Remove it."
            raise UsageError(_RULES.get(name, unusable)) from None
    values = dict(query)
    return (
        msgspec.convert(values, Filters, strict=False),
        msgspec.convert(values, PageRequest, strict=False),
        msgspec.convert(values, Shaping, strict=False),
    )
