"""How many requests one server is given at once, how soon the next, and how long each may take."""

import time

from caption_assets.engines import limits

START = 8
MOST = 512
HEADROOM = 4
"""A GPU's replies slow down as its batch fills, by about this much, while its rate still rises."""
FIRST_HEADROOM = 16
"""In its place, while the first replies come back together and so show that none has queued."""
LONGEST_QUEUE_SECONDS = 20.0


class Pace:
    """One server's concurrency: a given level, or one found from the rate of its replies.

    The level that it finds is that rate times a few unloaded round trips. While the server has
    room, the rate follows the level, so the level multiplies with each round trip. Once the
    server is full, the rate stops rising, and so does the level.
    """

    def __init__(self, level: int | None, requests_per_minute: float | None = None) -> None:
        self.replies = 0
        self.not_before = 0.0
        self.sharing = 1
        """How many processes divide a given level between them."""
        self._given = level is not None
        self._level = level or START
        self._allowed = float("inf")
        """What 429s have left of the level."""
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._unloaded = self._slowest = self._last_reply = 0.0
        self._longest_silence = 0.0
        """The longest that the server has held a request while it answered none."""
        self._last_cut = 0.0
        self._cuts_in_a_row = 0

    @property
    def limit(self) -> int:
        level = max(self._level // self.sharing, 1) if self._given else self._level
        return int(min(level, self._allowed))

    def rise_to(self, level: int) -> None:
        self._level = max(self._level, level)

    def take_turn(self, now: float) -> None:
        if self._gap:
            self.not_before = max(self.not_before, now) + self._gap

    def seconds_allowed(self, sent: float, replies_when_sent: int, least: float) -> float:
        """How long a request may take, by what is known now. The answer grows as a queue moves."""
        # So many later requests have passed this one that it is stuck, and not in a queue.
        if self.replies - replies_when_sent > 2 * self._level:
            return max(least, 4 * self._slowest)
        queued = max(self._last_reply - sent, 0)
        return queued + max(least, 4 * self._longest_silence, self._slowest)

    def replied(self, seconds: float, replies_when_sent: int) -> None:
        self.replies += 1
        now = time.monotonic()
        self._slowest = max(self._slowest, seconds)
        self._longest_silence = max(self._longest_silence, min(seconds, now - self._last_reply))
        self._last_reply = now
        self._cuts_in_a_row = 0
        if self._allowed < self._level:
            self._allowed += max(0.1, 1 / self._allowed)
        if self._given:
            return
        if self.replies <= START:
            self._unloaded += (seconds - self._unloaded) / self.replies
        rate = (self.replies - replies_when_sent) / max(seconds, 0.001)
        # A server that takes one request at a time has made the Nth wait N times as long.
        together = START // 2 <= self.replies <= START and seconds < 1.25 * self._unloaded
        headroom = FIRST_HEADROOM if together else HEADROOM
        ahead = min(headroom * self._unloaded, self._unloaded + LONGEST_QUEUE_SECONDS)
        self._level = max(self._level, min(int(rate * max(ahead, 1.0)), MOST))

    def throttled(self, sent: float, in_flight: int, retry_after: float | None) -> None:
        wait = retry_after or 0.0
        # The requests that were already out when the level was cut say nothing of the new level.
        if sent >= self._last_cut:
            self._last_cut = time.monotonic()
            self._allowed = max(min(self.limit, in_flight) / 2, 1)
            wait = wait or limits.pause(self._cuts_in_a_row)
            self._cuts_in_a_row += 1
        self.pause(wait)

    def pause(self, seconds: float) -> None:
        self.not_before = max(self.not_before, time.monotonic() + seconds)
