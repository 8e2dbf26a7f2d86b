"""Taking an edited picture's likeness, by which a run knows a cropped or re-saved version of it."""

import queue
import threading
from collections.abc import Sequence
from contextlib import suppress

from caption_assets.errors import CaptionAssetsError, RowError
from caption_assets.exports.originals import originals
from caption_assets.media.image import prepare
from caption_assets.settings.pictures import PictureSettings
from caption_assets.store.edits import save_likenesses
from caption_assets.store.records import content_hash
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

_SMALL = PictureSettings(max_pixels=256 * 256)
_PATIENCE_SECONDS = 15


def keep_likenesses(snapshot: Snapshot, entries: Sequence[Entry]) -> None:
    """The edits are saved already, so a picture that is slow or out of reach is passed over."""
    from caption_assets.media.image.likeness import Likeness

    if not entries:
        return
    going_on: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def work() -> None:
        try:
            for entry, pictures, problem in originals(snapshot, entries):
                with suppress(RowError):
                    if not problem:
                        made = [Likeness.of(prepare(data, _SMALL)) for data in pictures]
                        content = content_hash(entry.record.pictures)
                        save_likenesses(snapshot.dataset.storage, content, made)
                going_on.put(True)
        except CaptionAssetsError:
            pass
        finally:
            going_on.put(False)

    # A daemon, since a download waits minutes for a host that is down.
    threading.Thread(target=work, daemon=True).start()
    with suppress(queue.Empty):
        while going_on.get(timeout=_PATIENCE_SECONDS):
            pass
