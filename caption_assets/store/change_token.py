"""A small file that writers replace after they change a dataset's results.

It only spares sensors a listing. The result files stay the truth, so a token that is lost, or that
could not be written, does no more than delay the news.
"""

import uuid
from contextlib import suppress

from caption_assets.errors import StoreError
from caption_assets.store.storage import Storage

PATH = "index/change-token"


def note_change(storage: Storage) -> None:
    """Call this after the change, so that whoever reads the new token also sees the change."""
    with suppress(StoreError):
        storage.write(PATH, uuid.uuid4().hex.encode())


def read_token(storage: Storage) -> bytes:
    return storage.read_if_present(PATH) or b""
