"""A native client for S3, with the server and the credentials that botocore has found."""

import functools
import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from fsspec.asyn import sync

from caption_assets.sources.trees.native import CLIENT, NO_RETRIES, NativeClient

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Credential, S3Store

_AMAZONS_USUAL_ADDRESS = re.compile(r"https://s3([.-][a-z0-9-]+-\d)?\.amazonaws\.com")
_CREDENTIALS_LAST = timedelta(minutes=9)
"""botocore renews credentials at least ten minutes before they expire."""


def s3_client(fs: Any, bucket: str) -> NativeClient:
    """`fs` is the bucket's s3fs file system."""

    def open_store() -> "S3Store":
        from obstore.store import S3Store

        return S3Store(
            bucket,
            config=_address(fs, bucket) | {"skip_signature": bool(fs.anon)},
            credential_provider=None if fs.anon else functools.partial(_credentials, fs),
            client_options=CLIENT,
            retry_config=NO_RETRIES,
        )

    return NativeClient(open_store)


def _address(fs: Any, bucket: str) -> "S3Config":
    client = fs.s3.meta
    if not _AMAZONS_USUAL_ADDRESS.fullmatch(client.endpoint_url):
        return {"endpoint": client.endpoint_url, "region": client.region_name or "us-east-1"}
    # botocore follows Amazon's redirect to the bucket's own region, and obstore does not.
    reply = fs.call_s3("head_bucket", Bucket=bucket)
    return {"region": reply["ResponseMetadata"]["HTTPHeaders"]["x-amz-bucket-region"]}


def _credentials(fs: Any) -> "S3Credential":
    found = sync(fs.loop, fs.session.get_credentials)
    keys = sync(fs.loop, found.get_frozen_credentials)
    return {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token,
        "expires_at": datetime.now(UTC) + _CREDENTIALS_LAST,
    }
