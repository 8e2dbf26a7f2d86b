"""A prefix on S3, or on anything else that fsspec can open."""

import errno
import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, BinaryIO

import fsspec

from caption_assets.errors import CaptionAssetsError, SourceError
from caption_assets.extras import install_line
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.trees.base import FileChanged, FileTree, Walk, remote_file
from caption_assets.sources.trees.native_s3 import s3_client

_TAGS = ("ETag", "etag", "md5Hash")
_TIMES = ("LastModified", "last_modified", "mtime", "updated", "created")


class BucketTree(FileTree):
    """Objects under a prefix of any fsspec URL."""

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._is_s3 = root.startswith(("s3://", "s3a://"))
        options = _s3_options(root) if self._is_s3 else {}
        try:
            self._fs, base = fsspec.url_to_fs(root, use_listings_cache=False, **options)
        except (ImportError, ValueError, OSError) as error:
            extra = f" Run: {install_line('s3')}" if root.startswith("s3") else ""
            raise SourceError(f"Cannot open {root}: {error}.{extra}") from error
        self._checks_etags = hasattr(self._fs, "local_expiry_check")
        if self._checks_etags:  # Only s3fs has this, and not its older versions.
            self._fs.local_expiry_check = True
        self._base: str = base.rstrip("/") + "/"
        # Other fsspec settings, such as keys or a proxy, reach only s3fs.
        is_plain = self._is_s3 and _own_settings(root).keys() <= {"anon", "endpoint_url"}
        self._native = s3_client(self._fs, base.partition("/")[0]) if is_plain else None

    def walk(self, folder: str, walk: Walk) -> Iterator[SourceFile]:
        under = f"{self.root}/"
        ignored = tuple(
            f"{url.removeprefix(under).rstrip('/')}/"
            for url in walk.ignore
            if url.startswith(under)
        )
        with self._reaching(folder):
            if self._is_s3:
                _parse_times_quickly(self._fs)
            try:
                found = self._fs.find((self._base + folder).rstrip("/"), detail=True)
            except FileNotFoundError:
                return
        for name, info in found.items():
            path = name.removeprefix(self._base)
            # Consoles make a folder by storing an empty object whose name ends in a slash.
            if info["type"] != "file" or name.endswith("/") or not name.startswith(self._base):
                continue
            if not walk.hides(path) and not f"{path}/".startswith(ignored):
                yield _file(path, info)

    def paths_ending(self, suffixes: tuple[str, ...]) -> frozenset[str]:
        prefix = self._base.partition("/")[2]
        if self._native and (keys := self._native.keys(prefix, suffixes)) is not None:
            return frozenset(key.removeprefix(prefix) for key in keys)
        return super().paths_ending(suffixes)

    def stat(self, path: str) -> SourceFile | None:
        with self._reaching(path):
            try:
                info = self._fs.info(self._base + path)
            except FileNotFoundError:
                return None
        return _file(path, info) if info["type"] == "file" else None

    def open(self, file: SourceFile) -> BinaryIO:
        return remote_file(file, functools.partial(self._range, file), self.cancelled)

    def _range(self, file: SourceFile, start: int, size: int) -> bytes:
        name = self._base + file.path
        key = name.partition("/")[2]
        if self._native and (data := self._native.get(key, file, start, size, file.version)):
            return data
        with self._reaching(file.path):
            if self._checks_etags:
                # Given the size and the ETag, s3fs asks for neither, and checks the reply's ETag.
                # If that fails, the two requests below find out why.
                with (
                    suppress(OSError),
                    self._fs.open(name, "rb", cache_type="none", size=file.size) as handle,
                ):
                    handle.details = {"name": name, "size": file.size, "ETag": f'"{file.version}"'}
                    handle.seek(start)
                    return bytes(handle.read(size))
            try:
                return bytes(self._fs.cat_file(name, start=start, end=start + size))
            finally:
                # Checked after the read, so that the bytes of a newer object are never returned.
                if self.stat(file.path) != file:
                    raise FileChanged(file.path)

    def fetch(self, path: str, limit: int) -> bytes | None:
        name = self._base + path
        try:
            with self._reaching(path):
                if self._is_s3:
                    try:
                        return bytes(self._fs.cat_file(name, start=0, end=limit))
                    except OSError as error:
                        if error.errno != errno.EINVAL:  # An empty object has no range to give.
                            raise
                with self._fs.open(name, "rb", cache_type="none") as stream:
                    return bytes(stream.read(limit))
        except FileChanged:
            return None

    @contextmanager
    def _reaching(self, path: str) -> Iterator[None]:
        try:
            yield
        except CaptionAssetsError:
            raise
        except Exception as error:  # Each backend raises its own client's errors.
            if isinstance(error, FileNotFoundError) or type(error).__name__ == "FileExpired":
                raise FileChanged(path) from error
            raise SourceError(
                f"Cannot read {self.root}/{path}: {str(error) or type(error).__name__}. Check the "
                "address, the network, and the credentials in the environment."
            ) from error


def _s3_options(root: str) -> dict[str, Any]:
    """botocore keeps to 10 connections unless it is told otherwise. The user's settings win."""
    own = _own_settings(root).get("config_kwargs", {})
    return {"config_kwargs": {"max_pool_connections": 128, **own}}


def _parse_times_quickly(fs: Any) -> None:
    """botocore's own parser of dates takes half of the time of a listing."""
    from botocore.utils import parse_timestamp

    def parse(text: str) -> Any:
        # Listings give ISO 8601, and headers another form.
        return datetime.fromisoformat(text) if text[4:5] == "-" else parse_timestamp(text)

    fs.connect()
    fs.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=parse)


def _own_settings(root: str) -> dict[str, Any]:
    """What the user has set for this kind of URL, in fsspec's files and variables."""
    return dict(fsspec.config.conf.get(root.partition(":")[0], {}))


def _file(path: str, info: dict[str, Any]) -> SourceFile:
    time = next((info[key] for key in _TIMES if info.get(key)), 0)
    if isinstance(time, datetime):
        time = time.timestamp()
    tag = next((str(info[key]).strip('"') for key in _TAGS if info.get(key)), None)
    modified = time if isinstance(time, int | float) else 0
    return SourceFile(path, info["size"], tag or f"{info['size']}-{time}", modified=modified)
