"""Fetching many small objects from S3.

botocore, under s3fs, spends longer in Python on one request than a run spends on the rest of a row.
obstore sends the request from native code, to the server and with the credentials that botocore has
found. s3fs stays in charge of listing, of retrying, and of saying why a request failed.
"""

import re
import threading
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from fsspec.asyn import sync

from caption_assets.sources.formats import SourceFile

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Credential, S3Store

_AMAZONS_USUAL_ADDRESS = re.compile(r"https://s3([.-][a-z0-9-]+-\d)?\.amazonaws\.com")
_CREDENTIALS_LAST = timedelta(minutes=9)
"""botocore renews credentials at least ten minutes before they expire."""


class S3Objects:
    """Whole objects of one bucket. `fs` is its s3fs file system."""

    def __init__(self, fs: Any, bucket: str) -> None:
        self._fs, self._bucket = fs, bucket
        self._lock = threading.Lock()
        self._store: S3Store | None = None
        self._has_worked = self._has_failed = False

    def get(self, key: str, file: SourceFile) -> bytes | None:
        """The object as it was listed. None means that s3fs must be asked."""
        if self._has_failed and not self._has_worked:
            return None  # The server may need a setting that only botocore knows, such as a CA.
        try:
            reply = self._opened().get(key, options={"range": (0, file.size)})
            if (reply.meta["e_tag"] or "").strip('"') != file.version:
                return None
            data = bytes(reply.bytes())
        except Exception:  # noqa: BLE001 - s3fs meets the same fault, and reports it.
            self._has_failed = True
            return None
        self._has_worked = True
        return data

    def _opened(self) -> "S3Store":
        from obstore.store import S3Store

        with self._lock:
            self._store = self._store or S3Store(
                self._bucket,
                config=self._address() | {"skip_signature": bool(self._fs.anon)},
                credential_provider=None if self._fs.anon else self._credentials,
                client_options={"allow_http": True, "timeout": "1h", "read_timeout": "15s"},
                retry_config={"max_retries": 0},
            )
            return self._store

    def _address(self) -> "S3Config":
        client = self._fs.s3.meta
        if not _AMAZONS_USUAL_ADDRESS.fullmatch(client.endpoint_url):
            return {"endpoint": client.endpoint_url, "region": client.region_name or "us-east-1"}
        # botocore follows Amazon's redirect to the bucket's own region, and obstore does not.
        reply = self._fs.call_s3("head_bucket", Bucket=self._bucket)
        return {"region": reply["ResponseMetadata"]["HTTPHeaders"]["x-amz-bucket-region"]}

    def _credentials(self) -> "S3Credential":
        found = sync(self._fs.loop, self._fs.session.get_credentials)
        keys = sync(self._fs.loop, found.get_frozen_credentials)
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + _CREDENTIALS_LAST,
        }
