"""A dataset repo on the Hub, changed in whole commits. Rate limits are waited out."""

import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, errors

from caption_assets.errors import CaptionAssetsError, UsageError
from caption_assets.sources.trees import http
from caption_assets.sources.trees.hub import own_words

T = TypeVar("T")
_LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN, with a token that may write"
_HOURLY_LIMIT = re.compile(r"retry this action in (?:([0-9]{1,2}) minute|about 1 hour)")


class Repo:
    """One dataset on the Hub, and the changes that wait for its next commit."""

    def __init__(self, name: str, notify: Callable[[str], None]) -> None:
        self.name = name
        self.files: dict[str, str] = {}
        """Each path's hash at the head: LFS's where it has one, and otherwise Git's."""
        self._notify = notify
        self._api = HfApi(library_name="caption-assets")
        self._head: str | None = None
        self._changes: list[CommitOperationAdd | CommitOperationDelete] = []

    @property
    def pending(self) -> int:
        return len(self._changes)

    def open(self, *, public: bool) -> None:
        """Make the repo if there is none. One that exists keeps its visibility."""
        api, name = self._api, self.name
        self._call(
            lambda: api.create_repo(name, repo_type="dataset", private=not public, exist_ok=True)
        )
        info = self._call(lambda: api.dataset_info(name, expand=["sha", "private"]))
        self._notify(f"{name} is {'private' if info.private else 'public'}.")
        self._head = info.sha
        listed = self._call(
            lambda: list(
                api.list_repo_tree(name, recursive=True, revision=info.sha, repo_type="dataset")
            )
        )
        self.files = {
            file.path: file.lfs.sha256 if file.lfs else file.blob_id
            for file in listed
            if isinstance(file, RepoFile)
        }

    def read(self, path: str) -> bytes:
        """Empty if there is no such file."""
        if path not in self.files:
            return b""
        with tempfile.TemporaryDirectory() as cache:
            fetched = self._call(
                lambda: self._api.hf_hub_download(
                    self.name, path, repo_type="dataset", revision=self._head, cache_dir=cache
                )
            )
            return Path(fetched).read_bytes()

    def add(self, path: str, data: Path | bytes) -> None:
        """A file's bytes are sent at once, so that the disk never holds more than one file."""
        change = CommitOperationAdd(path, data)
        if isinstance(data, Path):
            self._call(
                lambda: self._api.preupload_lfs_files(self.name, [change], repo_type="dataset")
            )
            # The client empties this once the Hub has the bytes. Small files go in the commit.
            if change.path_or_fileobj:
                change = CommitOperationAdd(path, data.read_bytes())
        self._changes.append(change)

    def delete(self, path: str) -> None:
        self._changes.append(CommitOperationDelete(path))

    def commit(self, message: str) -> None:
        if self._changes:
            self._head, self._changes = self._call(lambda: self._commit(message)), []

    def _commit(self, message: str) -> str:
        """Commits have an hourly limit of their own, whose wait is given in words."""
        try:
            made = self._api.create_commit(
                self.name,
                self._changes,
                commit_message=message,
                repo_type="dataset",
                parent_commit=self._head,
            )
        except errors.HfHubHTTPError as error:
            if limit := _HOURLY_LIMIT.search(error.server_message or ""):
                minutes = int(limit[1] or 60) + 1
                self._notify(f"The Hub limits commits by the hour. Waiting {minutes} minutes.")
                time.sleep(minutes * 60)
            raise  # It is a 429, which `_call` tries again.
        return made.oid

    def _call(self, request: Callable[[], T]) -> T:
        try:
            return http.with_retries(request)
        except errors.HFValidationError as error:
            raise UsageError(f"The Hub cannot have a dataset {self.name}: {error}") from None
        # The client reports a failed upload as a RuntimeError, with the reply as its cause, and a
        # file that LFS refuses as a ValueError.
        except (httpx2.HTTPError, OSError, RuntimeError, ValueError) as error:
            cause = error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error
            raise CaptionAssetsError(self._explain(cause) + own_words(cause)) from None

    def _explain(self, error: Exception) -> str:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (402, 403) and "storage" in own_words(error).lower():
            return f"The account of {self.name} is out of storage on the Hub. Free some."
        if status in (401, 403):
            return f"The Hub does not let you write to {self.name} ({status}). {_LOG_IN}."
        causes = {
            412: "it has a new commit, either someone else's or one of ours that timed out",
            429: "the Hub's rate limit is still in force",
        }
        return (
            f"Cannot upload to {self.name}: {causes.get(status or 0) or http.describe(error)}. "
            "Export again later: what has been uploaded is not sent twice."
        )
