"""Tells a sensor whether a dataset has changed, in a number of requests that has a fixed limit.

The product's own changes show in a token. A rolling scan of the result files finds the others,
such as a file that a person has deleted.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import starmap
from operator import xor

import msgspec

from caption_assets.digests import digest
from caption_assets.store.accounting import Listed
from caption_assets.store.change_token import read_token
from caption_assets.store.claims import WORKERS
from caption_assets.store.counts import signature
from caption_assets.store.replacements import replacements_version
from caption_assets.store.snapshot import Snapshot

SHARDS_A_TICK = 8


class StoreWatch(msgspec.Struct):
    """What a sensor last saw of one dataset. It lives in the cursor, and its size is fixed."""

    token: str = ""
    files: int = 0
    """The hash of all result files, at the last full listing."""
    next_shard: int = 0
    scanned: int = 0
    """The hash of the files that the rolling scan has passed in this round."""
    answers: dict[str, str] = {}

    def update(self, snapshot: Snapshot, outside: str = "") -> list[Listed] | None:
        """Call this once a tick. It gives a full listing if the dataset has changed, else None.

        `outside` is the version of anything outside the store that the answers depend on.
        """
        # The token is read first, so that a change during the listing shows at the next tick.
        token = digest(_token(snapshot), outside)
        if token == self.token and self._scan_agrees(snapshot):
            return None
        stored = snapshot.stored()
        self.token, self.files, self.answers = token, _hash(stored), {}
        self.next_shard = self.scanned = 0
        return stored

    def remembered(self, name: str, compute: Callable[[], str]) -> str:
        """What `compute` gave, unless the dataset has changed since."""
        if name not in self.answers:
            self.answers[name] = compute()
        return self.answers[name]

    def _scan_agrees(self, snapshot: Snapshot) -> bool:
        """List the next few shards. After the last one, compare with the full listing."""
        shards, scanned = snapshot.shards, self.scanned
        stop = self.next_shard + SHARDS_A_TICK
        # Asked for several shards at once, `stored` would first list every shard's folder.
        for shard in shards[self.next_shard : stop]:
            scanned ^= _hash(snapshot.stored(snapshot.chunks([shard])))
        if stop < len(shards):
            self.next_shard, self.scanned = stop, scanned
            return True
        if scanned == self.files:
            self.next_shard = self.scanned = 0
        return scanned == self.files


def _token(snapshot: Snapshot) -> str:
    storage, manifest = snapshot.dataset.storage, snapshot.manifest
    return digest(
        manifest.dataset_id,
        manifest.number,
        len(snapshot.uncounted()),
        read_token(storage).hex(),
        sorted(storage.files("edits")),
        replacements_version(storage),
        # A run that was killed has noted no change, but it has left its heartbeat.
        sorted(storage.files(WORKERS)),
    )


def _hash(stored: Iterable[Listed]) -> int:
    """The chunks' hashes are joined by XOR, so that shards can be added a few at a time."""
    return reduce(xor, starmap(signature, stored), 0)
