"""One process's account in the ledger, and its share of the limits that it has with others.

A process spends only up to its ceiling. To raise that, it first writes the higher ceiling to its
account and then reads all the others. Of two that reach for the same money, at least one therefore
sees the other, and does without. That needs no lock, so it works on any store.
"""

import asyncio
import math
import time
import uuid
from dataclasses import dataclass

from caption_assets.host import Process
from caption_assets.store.claims import HEARTBEAT_SECONDS, LEASE_SECONDS
from caption_assets.store.spending import Account, LargestRequest, Ledger, LedgerView, Spent

_AHEAD = 4
"""A process reserves this many times what its requests need now, so that they seldom wait."""
_LEAST_SHARE = 0.01
"""Or this share of all that is left, so that a large budget is seldom looked at."""
_LONG_DEAD_SECONDS = 10 * LEASE_SECONDS
"""An account that is so much older than the newest is dead, even if some clock is wrong."""
ROUNDING = 1e-12


@dataclass(frozen=True)
class Limits:
    """The most that may be spent, in US dollars."""

    budget: float | None = None
    """By all runs of the dataset, ever."""
    max_cost: float | None = None
    run: str = ""
    """`max_cost` is for all processes that have this key, together."""

    def __bool__(self) -> bool:
        return self.budget is not None or self.max_cost is not None


class Allowance:
    """Use it from one event loop. Its coroutines must not overlap."""

    def __init__(self, ledger: Ledger, limits: Limits, *, is_try: bool) -> None:
        self.spent = Spent()
        self.sizes: dict[str, LargestRequest] = {}
        self.most = math.inf
        """What this process could spend in all, if the others spent no more."""
        self.budget_binds = False
        """Whether `most` comes from the budget, and not from --max-cost."""
        self.has_gap = False
        self._ledger, self._limits, self._is_try = ledger, limits, is_try
        self._name, self._process = uuid.uuid4().hex, Process.here()
        self._ceiling = 0.0
        self._written = Account(process=self._process)
        self._written_at = -math.inf
        self._first_seen: dict[str, tuple[int, float]] = {}
        """Each account's last beat, and when we first saw it by our monotonic clock."""
        if limits:
            self._take_in(ledger.look())

    @property
    def left(self) -> float:
        return self.most - self.spent.charged

    @property
    def reserved(self) -> float:
        """What may be spent now. It lapses well before others would take this process for dead."""
        if time.monotonic() - self._written_at > LEASE_SECONDS / 2:
            self._ceiling = 0
        return min(self._ceiling, self.most) - self.spent.charged

    @property
    def has_account(self) -> bool:
        return bool(self._written.beat or self.spent.replies)

    def give_back(self) -> None:
        """Only while no request is in flight. The next `save` tells the others."""
        self._ceiling = 0

    async def reserve(self, need: float) -> None:
        """Make sure of a good deal more than `need`, or else of all that others have left free.

        `need` includes the requests in flight.
        """
        # Until a model has replied, the need is far too high. Other processes may lack the surplus.
        self._ceiling = min(self._ceiling, self.spent.charged + 2 * self._ample(need))
        if self.reserved >= min(2 * need, self.left - ROUNDING) and self.left > 0:
            return
        free = self._take_in(await asyncio.to_thread(self._ledger.look))
        wanted = min(self.spent.charged + self._ample(need), free)
        if wanted > max(self._ceiling, self.spent.charged):
            await self._write(wanted)
            free = self._take_in(await asyncio.to_thread(self._ledger.look))
            self._ceiling = max(self._ceiling, min(wanted, free))

    async def save(self, *, at_least: float = 0) -> None:
        """Write the account if it has changed, or if its reservation is due for a heartbeat.

        `at_least` is what requests in flight may cost, which stays reserved in any case.
        """
        ceiling = max(self._ceiling, self.spent.charged + at_least if at_least else 0)
        is_due = ceiling and time.monotonic() - self._written_at >= HEARTBEAT_SECONDS
        if is_due or (self.spent, ceiling) != (self._written.spent, self._written.ceiling):
            await self._write(ceiling)

    async def close(self) -> None:
        await self._write(0, is_closed=True)

    def _ample(self, need: float) -> float:
        return max(_AHEAD * need, _LEAST_SHARE * self.left)

    async def _write(self, ceiling: float, *, is_closed: bool = False) -> None:
        state = Account(
            process=self._process,
            run=self._limits.run,
            spent=self.spent,
            ceiling=ceiling,
            sizes=dict(self.sizes),
            beat=self._written.beat + 1,
            is_closed=is_closed,
        )
        began = time.monotonic()
        await asyncio.to_thread(self._ledger.write, self._name, state, is_try=self._is_try)
        if time.monotonic() - self._written_at > LEASE_SECONDS / 2:
            self._ceiling = 0
        self._written, self._written_at = state, began

    def _take_in(self, view: LedgerView) -> float:
        """Learn what others have spent. Returns the highest ceiling that they leave room for."""
        others = {name: one for name, one in view.accounts.items() if name != self._name}
        totals, limits = view.totals.plus(others.values()), self._limits
        self.sizes.update(totals.sizes | self.sizes)
        self.has_gap = totals.has_gap
        reserved = [
            (one.run, one.ceiling - one.spent.charged)
            for name, one in others.items()
            if one.ceiling > one.spent.charged and self._is_live(name, one, view)
        ]
        of_budget = of_run = math.inf
        if limits.budget is not None:
            of_budget = limits.budget - totals.spent.charged
        if limits.max_cost is not None:
            of_run = limits.max_cost - totals.by_run.get(limits.run, Spent()).charged
        self.most, self.budget_binds = min(of_budget, of_run), of_budget <= of_run
        return min(
            of_budget - sum(amount for _, amount in reserved),
            of_run - sum(amount for run, amount in reserved if run == limits.run),
        )

    def _is_live(self, name: str, account: Account, view: LedgerView) -> bool:
        if account.process.alive() is False:
            return False
        if self._first_seen.get(name, (None,))[0] != account.beat:
            self._first_seen[name] = account.beat, time.monotonic()
        is_old = max(view.modified.values()) - view.modified[name] > _LONG_DEAD_SECONDS
        return not is_old and time.monotonic() - self._first_seen[name][1] < LEASE_SECONDS
