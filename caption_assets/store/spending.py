"""The ledger of what a dataset's model calls have cost.

Each process that calls a model keeps an account: one small file that only it rewrites. Closed
accounts are folded into a numbered series of totals, so that reading the ledger stays quick.
"""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from caption_assets.host import Process
from caption_assets.store import series
from caption_assets.store.accounting import tally_of
from caption_assets.store.datasets import Dataset
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.storage import Storage, StoredFile
from caption_assets.store.tally import Tally

FOLDER = "spending"
_ACCOUNTS, _TOTALS = f"{FOLDER}/accounts", f"{FOLDER}/totals"
_USED_UP = f"{FOLDER}/budget-used-up"


class Spent(msgspec.Struct, frozen=True, omit_defaults=True):
    """Some replies, with their tokens and their cost in US dollars."""

    replies: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    known_cost: float = 0
    unpriced: int = 0
    """Replies of an endpoint whose price is unknown."""
    uncounted: int = 0
    """Replies that had a price, but came with no token counts."""
    local: int = 0
    """Replies of a server that we started and that has no price. Nobody bills them."""
    assumed_cost: float = 0
    """What limits are charged for replies whose cost is unknown."""

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "Spent") -> "Spent":
        return Spent(*map(operator.sub, astuple(self), astuple(other)))

    @property
    def cost(self) -> float | None:
        """None unless all of it is known."""
        is_unknown = self.unpriced or self.uncounted or 0 < self.replies == self.local
        return None if is_unknown else round(self.known_cost, 10)

    @property
    def charged(self) -> float:
        """What counts against a limit."""
        return self.known_cost + self.assumed_cost


class LargestRequest(msgspec.Struct, frozen=True):
    """The largest that one stage's requests to one server have been, in runs that had a limit."""

    prompt_tokens: int
    weight: float
    """Our own guess at the tokens of the request that had so many."""
    completion_tokens: int
    replies: int = 1

    def joined(self, other: "LargestRequest", replies: int) -> "LargestRequest":
        prompt = max((self.prompt_tokens, self.weight), (other.prompt_tokens, other.weight))
        return LargestRequest(
            *prompt, max(self.completion_tokens, other.completion_tokens), replies
        )


class Account(msgspec.Struct, frozen=True, kw_only=True):
    """What one process has spent, and what it has reserved."""

    process: Process
    run: str = ""
    """Accounts with the same one share a --max-cost."""
    spent: Spent = Spent()
    ceiling: float = 0
    """What `spent.charged` may rise to. Other processes leave that much alone."""
    sizes: dict[str, LargestRequest] = {}
    beat: int = 0
    is_closed: bool = False


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """The sum of some accounts."""

    by_run: dict[str, Spent] = {}
    sizes: dict[str, LargestRequest] = {}
    has_gap: bool = False
    """Some calls are not in it: they came before the ledger, or their file is damaged."""
    folded: frozenset[str] = frozenset()
    """Accounts that are in it, and whose files may still be there."""

    @property
    def spent(self) -> Spent:
        return sum(self.by_run.values(), Spent())

    @property
    def cost(self) -> float | None:
        return None if self.has_gap else self.spent.cost

    def plus(self, accounts: Iterable[Account]) -> "Totals":
        by_run, sizes = dict(self.by_run), dict(self.sizes)
        for one in accounts:
            by_run[one.run] = by_run.get(one.run, Spent()) + one.spent
            for key, size in one.sizes.items():
                other = sizes.get(key, size)
                sizes[key] = size.joined(other, max(size.replies, other.replies))
        return replace(self, by_run=by_run, sizes=sizes)


class LedgerView(NamedTuple):
    """The ledger at one moment."""

    number: int
    """Of `totals`, in their series. It is 0 before the dataset's first run."""
    totals: Totals
    accounts: dict[str, Account]
    """Those that are not in `totals`."""
    modified: dict[str, float]
    """When each account's file was last written, by the storage's clock."""


class Ledger:
    """One dataset's ledger. `try` keeps its accounts apart, as there may be no dataset yet."""

    def __init__(self, dataset: Dataset) -> None:
        # The dataset that `try` passes in has a scratch folder for its own storage.
        self._own = dataset.store.storage.child(dataset.name)
        self._tried = dataset.store.storage.child(f".tries/{dataset.name}")
        self._closed: dict[str, Account] = {}

    def begin(self, snapshot: Snapshot) -> None:
        """Call this before a run stores a result, while any that exist are known to be older."""
        if not series.numbers(self._own, _TOTALS):
            self._add_totals(1, Totals(has_gap=_has_called_a_model(snapshot)))

    def write(self, name: str, state: Account, *, is_try: bool = False) -> None:
        storage = self._tried if is_try else self._own
        storage.write(f"{_ACCOUNTS}/{name}", msgspec.json.encode(state))

    def look(self) -> LedgerView:
        # Accounts come first: one that is folded meanwhile is then found in the totals.
        files = self._account_files()
        read = dict(zip((f.name for _, f in files), self._own.map(self._read, files), strict=True))
        number, totals = self._latest_totals()
        read = {name: found for name, found in read.items() if name not in totals.folded}
        accounts = {name: found for name, found in read.items() if found}
        totals = replace(totals, has_gap=totals.has_gap or len(accounts) < len(read))
        return LedgerView(number, totals, accounts, {f.name: f.modified for _, f in files})

    def fold(self, at_least: int = 1) -> None:
        """Fold the accounts that will change no more, if there are `at_least` so many."""
        if len(self._account_files()) < at_least:
            return
        view = self.look()
        ended = {
            n: a for n, a in view.accounts.items() if a.is_closed or a.process.alive() is False
        }
        if not view.number or len(ended) < at_least:
            return
        folded = frozenset(ended) | view.totals.folded.intersection(view.modified)
        totals = replace(view.totals.plus(ended.values()), folded=folded)
        if self._add_totals(view.number + 1, totals):
            files = self._account_files()
            for storage, file in (each for each in files if each[1].name in folded):
                storage.delete([f"{_ACCOUNTS}/{file.name}"])

    def note_used_up(self, terms: str) -> None:
        """Tell sensors that a run under these terms has found no money left in the budget."""
        self._own.write(_USED_UP, terms.encode())

    def used_up_terms(self) -> str | None:
        return (self._own.read_if_present(_USED_UP) or b"").decode(errors="replace") or None

    def _account_files(self) -> list[tuple[Storage, StoredFile]]:
        places = (self._own, self._tried)
        return [(place, file) for place in places for file in place.files(_ACCOUNTS, str.isalnum)]

    def _read(self, listed: tuple[Storage, StoredFile]) -> Account | None:
        storage, name = listed[0], listed[1].name
        if name in self._closed:
            return self._closed[name]
        found = storage.read_json(f"{_ACCOUNTS}/{name}", Account)
        if found and found.is_closed:
            self._closed[name] = found
        return found

    def _latest_totals(self) -> tuple[int, Totals]:
        numbers = series.numbers(self._own, _TOTALS)
        for number in reversed(numbers):
            if totals := self._own.read_json(series.path(_TOTALS, number), Totals):
                return numbers[-1], replace(totals, has_gap=totals.has_gap or number < numbers[-1])
        return max(numbers, default=0), Totals(has_gap=bool(numbers))

    def _add_totals(self, number: int, totals: Totals) -> bool:
        return self._own.create(series.path(_TOTALS, number), msgspec.json.encode(totals))


def spending_of(snapshot: Snapshot, tally: Tally | None = None) -> Totals:
    """All that the dataset has spent, under every recipe. Its `tally` spares counting it again."""
    view = Ledger(snapshot.dataset).look()
    totals = view.totals.plus(view.accounts.values())
    predates_ledger = not view.number and _has_called_a_model(snapshot, tally)
    return replace(totals, has_gap=True) if predates_ledger else totals


def _has_called_a_model(snapshot: Snapshot, tally: Tally | None = None) -> bool:
    """For a dataset with no ledger. Imported captions and a person's own cost nothing."""
    recipes = snapshot.dataset.storage.folders("results")
    if recipes != [snapshot.manifest.recipe_id]:
        return bool(recipes)
    from caption_assets.store.edits import BY_HAND
    from caption_assets.store.records import IMPORTED

    tally = tally or tally_of(snapshot)
    return tally.captioned + tally.failed > sum(tally.flags.get(f, 0) for f in (BY_HAND, IMPORTED))
