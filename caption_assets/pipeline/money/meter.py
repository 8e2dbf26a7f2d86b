"""The meter of some engines. It saves what they spend, and lets requests out as money allows."""

import asyncio
import random
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from caption_assets.engines.base import Notify
from caption_assets.engines.waiting import Waiting
from caption_assets.errors import Alert, BudgetSpent, CaptionAssetsError, StoreError
from caption_assets.pipeline.money.allowance import ROUNDING, Allowance, Limits
from caption_assets.pipeline.money.quotes import Hold, Quote
from caption_assets.pipeline.money.terms import budget_terms, out_of_money, require_prices
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import Ledger, Spent

_ACCOUNTS_TO_FOLD = 16
_SAVES_A_POLL = 5


class _Waiter(NamedTuple):
    """A request that waits for its money."""

    quote: Callable[[], Quote]
    """It is asked late, since each reply shows more of what a request costs."""
    turn: "asyncio.Future[Hold]"


class Meter:
    """Use it from one event loop, and close it after the engines."""

    def __init__(
        self, snapshot: Snapshot, limits: Limits, notify: Notify, *, is_try: bool = False
    ) -> None:
        """Raises UsageError if there is a limit, and some model's price is unknown."""
        self.limits, self.settings = limits, snapshot.settings
        self._snapshot, self._notify, self._is_try = snapshot, notify, is_try
        if limits:
            require_prices(snapshot, limits)
        self._ledger = Ledger(snapshot.dataset)
        if not is_try:
            self._ledger.begin(snapshot)
        self.allowance = Allowance(self._ledger, limits, is_try=is_try)
        if limits.budget is not None and self.allowance.has_gap:
            notify(Alert("Some earlier spending is not on record, so the budget leaves it out."))
        self._queue: deque[_Waiter] = deque()
        self._in_flight = 0
        self._held = self._need = 0.0
        """`_need` is the most that requests have wanted at once since the last reservation."""
        self._error: CaptionAssetsError | None = None
        self._closing = asyncio.Event()
        self._saving: asyncio.Task[None] | None = None

    @property
    def spent(self) -> Spent:
        return self.allowance.spent

    def add(self, reply: Spent) -> None:
        self.allowance.spent += reply
        self._saving = self._saving or asyncio.create_task(self._keep_saving())

    async def hold(self, quote: Callable[[], Quote], waiting: Waiting) -> Hold:
        """Wait until the request is sure to be paid for."""
        self._saving = self._saving or asyncio.create_task(self._keep_saving())
        turn: asyncio.Future[Hold] = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiter(quote, turn))
        self._dispatch()
        try:
            return await waiting.on(turn)
        except BaseException:
            if not turn.cancelled() and not turn.exception():
                self.release(turn.result())
            raise

    def release(self, hold: Hold) -> None:
        self._in_flight -= 1
        self._held = self._held - hold.amount if self._in_flight else 0.0
        self._dispatch()

    def stop(self, error: CaptionAssetsError) -> None:
        """Let no more requests out."""
        self._error = self._error or error
        self._dispatch()

    async def close(self) -> None:
        self._closing.set()
        if self._saving:
            await self._saving
        is_used_up = isinstance(self._error, BudgetSpent) and self.allowance.budget_binds
        try:
            if self.allowance.has_account:
                await self.allowance.close()
        except StoreError as error:
            self._notify(Alert(f"Not all of this run's spending is on record. {error}"))
        with suppress(StoreError):  # Neither of these changes the sum.
            if is_used_up and not self._is_try:
                terms = budget_terms(self._snapshot, self.settings.engine)
                await asyncio.to_thread(self._ledger.note_used_up, terms)
            if self.allowance.has_account and not self._is_try:
                await asyncio.to_thread(self._ledger.fold, _ACCOUNTS_TO_FOLD)

    def _dispatch(self) -> None:
        while self._queue:
            waiter = self._queue[0]
            if not waiter.turn.done() and not self._serve(waiter):
                return
            self._queue.popleft()

    def _serve(self, waiter: _Waiter) -> bool:
        """False if it must go on waiting. An error waits too, for the replies that are paid for."""
        allowance, hold = self.allowance, None
        if not self._error:
            quote = waiter.quote()
            hold = quote.hold(allowance.left, self._in_flight + len(self._queue))
            if hold.amount > allowance.left + ROUNDING and not self._in_flight:
                hold = quote.last_hold(allowance.left)
        if hold is None:
            if self._in_flight:
                return False
            self._error = self._error or out_of_money(self._snapshot, self.limits, allowance)
            waiter.turn.set_exception(type(self._error)(*self._error.args))
            return True
        self._need = max(self._need, self._held + hold.amount * len(self._queue))
        if hold.amount and self._held + hold.amount > allowance.reserved + ROUNDING:
            return False
        self._in_flight += 1
        self._held += hold.amount
        waiter.turn.set_result(hold)
        return True

    async def _keep_saving(self) -> None:
        storage = self._snapshot.dataset.store.storage
        while not self._closing.is_set():
            try:
                if self.limits:
                    await self._reserve()
                await self.allowance.save(at_least=self._held)
            except StoreError as error:
                if self.limits:
                    self.stop(error)
            is_money = self.limits or self.spent.known_cost
            pause = storage.poll_seconds / _SAVES_A_POLL if is_money else storage.commit_seconds
            with suppress(TimeoutError):
                # The pause varies, so that two who reached for the same money fall out of step.
                await asyncio.wait_for(self._closing.wait(), pause * random.uniform(0.5, 1))

    async def _reserve(self) -> None:
        self._dispatch()
        need, self._need = max(self._need, self._held), 0.0
        if need:
            await self.allowance.reserve(need)
            self._dispatch()
        # What is of no use here may be just what another process lacks.
        if not self._in_flight and (self._queue or not need):
            self.allowance.give_back()
