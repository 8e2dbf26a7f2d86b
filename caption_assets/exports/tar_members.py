"""The members of a source tar that are not a row's pictures, such as `.npy` and `.cls` files."""

from collections.abc import Iterator
from pathlib import Path
from shutil import copyfileobj

from caption_assets.exports.rows import ExportRows
from caption_assets.exports.source_tars import key_of, members_of, normal_name, samples_of
from caption_assets.sources import names
from caption_assets.sources.base import Shard
from caption_assets.sources.tars import TAR
from caption_assets.sources.tars.stream import reporting_damage
from caption_assets.sources.trees import open_tree
from caption_assets.store.table import Entry


class OtherMembers:
    """Reads through one tar at a time, and holds its other members in the file `spool`."""

    def __init__(self, rows: ExportRows, spool: Path) -> None:
        self._rows = rows
        self._spool = spool.open("w+b")
        self._shard_id = ""
        self._by_row: dict[int, list[tuple[str, int, int]]] = {}

    def close(self) -> None:
        self._spool.close()

    def of(self, entry: Entry) -> Iterator[tuple[str, bytes]]:
        """Each one's suffix, with its dot, and its bytes."""
        shard = entry.chunk.shard
        if shard.kind != TAR.kind:
            return
        if shard.id != self._shard_id:
            self._shard_id, self._by_row = shard.id, {}
            self._spool.seek(0)
            with reporting_damage(shard.path):
                self._read(shard)
        for suffix, start, size in self._by_row.get(entry.record.row, ()):
            self._spool.seek(start)
            yield suffix, self._spool.read(size)

    def _read(self, shard: Shard) -> None:
        snapshot = self._rows.snapshot
        listed = samples_of(snapshot, shard)
        pictures = {member.offset for sample in listed for member in sample.pictures}
        places: dict[str, list[tuple[int, int]]] = {}
        for row, sample in enumerate(listed):
            offset = min((member.offset for member in sample.pictures + sample.texts), default=0)
            places.setdefault(key_of(sample), []).append((offset, row))
        for member, content in members_of(open_tree(snapshot.manifest.listing.root), shard):
            path = key = normal_name(member.name)
            if member.isdir() or member.offset_data in pictures:
                continue
            while key not in places and names.stem(key) != key:
                key = names.stem(key)
            if key not in places or content is None:
                remark = "Left out members of the source's tars that are links or in no row"
                self._rows.notes.add(remark, names.as_text(path)[0])
                continue
            # Where a key repeats, a member belongs to the nearest sample that has the key.
            _, row = min(places[key], key=lambda place: abs(place[0] - member.offset_data))
            found = (path[len(key) :], self._spool.tell(), member.size)
            self._by_row.setdefault(row, []).append(found)
            copyfileobj(content, self._spool)
