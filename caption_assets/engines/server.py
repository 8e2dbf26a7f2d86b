"""One server of a pool: its load, and what is known of its health."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from caption_assets.engines import faults, limits
from caption_assets.engines.chat import Completion
from caption_assets.engines.client import Client
from caption_assets.engines.pace import Pace

if TYPE_CHECKING:
    from caption_assets.engines.local import LocalServer


@dataclass(eq=False)
class Server:
    label: str
    model: str
    """As results record it, which for a local server need not be the name in requests."""
    client: Client
    pace: Pace
    local: "LocalServer | None" = None
    advice: str = ""
    """What to check if it never answers."""

    busy: int = 0
    holds: int = 0
    """While any are held, it is given no more rows."""
    up: bool = False
    up_since: float = 0.0
    deaths: int = 0
    last_active: float = 0.0
    last_crash: float = 0.0

    greeted: bool = False
    answered: bool = False
    trouble: faults.Fault | None = None
    """What has kept it from giving a good reply since `troubled_since`."""
    troubled_since: float = 0.0
    failures: int = 0
    pause_told_until: float = 0.0

    @property
    def has_room(self) -> bool:
        return self.up and not self.holds and self.busy < self.pace.limit

    @property
    def hopeless(self) -> bool:
        if self.trouble is None:
            return False
        if isinstance(self.trouble, faults.Fatal):
            return True
        if self.local:
            return self.failures > limits.LOCAL_RECOVERIES
        if self.answered:
            patience = limits.OUTAGE_SECONDS
        elif isinstance(self.trouble, faults.Unreachable) and not self.greeted:
            patience = limits.REFUSED_SECONDS
        else:
            patience = limits.FIRST_ANSWER_SECONDS
        return max(time.monotonic(), self.pace.not_before) - self.troubled_since > patience

    def suffer(self, fault: faults.Fault) -> None:
        if self.trouble is None:
            self.troubled_since = time.monotonic()
        self.trouble = fault

    def worked(self) -> None:
        self.trouble, self.failures = None, 0

    def complaint(self) -> str:
        said = f"{self.label} {self.trouble}."
        if isinstance(self.trouble, faults.Fatal):
            return said
        if self.answered or self.local:
            return f"{said} Once it works, run the same command to resume."
        return f"{said} {self.advice}."

    async def send(self, fields: dict[str, Any], patience: int = 1) -> Completion:
        pace = self.pace
        seconds = limits.REPLY_SECONDS if pace.replies else limits.FIRST_REPLY_SECONDS
        sent, replies = time.monotonic(), pace.replies
        try:
            completion = await self.client.complete(
                fields, max(seconds, 4 * pace.slowest) * patience
            )
        except faults.Throttled as fault:
            self.answered = True
            if fault.too_many:
                pace.throttled(sent, self.busy, fault.seconds)
            else:
                pace.pause(fault.seconds or 0)
            self.suffer(fault)
            raise
        finally:
            self.last_active = time.monotonic()
        self.answered = True
        pace.replied(self.last_active - sent, replies)
        return completion
