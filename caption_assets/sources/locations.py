"""What the user typed as SOURCE, made into one spelling that means the same from any folder."""

import os
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from caption_assets.errors import SourceError

HUB = "hf://datasets/"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_PAGE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/datasets/([^?#]+)")
_HUB_PATH = re.compile(
    r"(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)
_SECRET_NAME = re.compile(
    r"sig|token|key|credential|secret|pass|pwd|auth|jwt|hmac|bearer|session|ticket|^(code|otp|pw)$",
    re.IGNORECASE,
)
_RANDOM_TEXT = re.compile(
    r"(?=[a-z]{0,15}\d)(?=\d{0,15}[a-z])[a-z\d]{16}|[\da-f-]{36}", re.IGNORECASE
)
_VERSION_NAME = re.compile(r"v|ref|rev(ision)?|version(_?id)?|commit|sha(256)?", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"download|dl|raw|inline|alt|format|export|ref_type|file(name)?|path")
_SWITCH = re.compile(r"[01]|true|false|yes|no")
_ENDING = re.compile(
    r"(\.(tar|tgz|zip|parquet|arrow|csv|tsv|jsonl?|txt|xls[xm]|jpe?g|png|webp|mp4|mov|mkv|webm))?"
    r"(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
PATTERN = re.compile(r"[*?\[{]")


@dataclass(frozen=True)
class HubLocation:
    """A dataset on the Hub, or a path inside one."""

    repo: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, location: str) -> "HubLocation":
        found = _HUB_PATH.fullmatch(location.removeprefix(HUB))
        if not found:
            raise SourceError(f"{location} is not a dataset on the Hub. Write {HUB}ORG/NAME.")
        revision = found["revision"] and unquote(found["revision"])
        return cls(found["repo"], revision, found["path"] or "")

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"{HUB}{self.repo}{revision}/{self.path}".rstrip("/")


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def normalise_location(text: str) -> str:
    """An absolute path or pattern, or a URL that holds no secret."""
    if not os.path.lexists(text):
        text = text.strip()
    if not text:
        raise SourceError("The source is blank. Name a folder, a file, a URL or a Hub dataset.")
    if is_url(text):
        return _normalise_url(text)
    if not os.path.lexists(text):
        if page := _HUB_PAGE.match(text):
            return _from_hub_page(page[1])
        if _names_a_repo(text):
            return HUB + text
    path = os.path.abspath(os.path.expanduser(text))
    if path != path.encode(errors="replace").decode():
        raise SourceError(f"The path {path!a} is not valid UTF-8. Rename it, or link to it.")
    return path


def _names_a_repo(text: str) -> bool:
    """A mistyped path under a folder that exists is never sent to the Hub."""
    return could_name_a_repo(text) and not os.path.lexists(text.partition("/")[0])


def could_name_a_repo(text: str) -> bool:
    name = text.partition("/")[2]
    return bool(_REPO.fullmatch(text)) and _stem(name) == name


def _normalise_url(url: str) -> str:
    scheme, _, rest = url.partition("://")
    url = f"{scheme.lower()}://{rest}"
    if page := _HUB_PAGE.match(url):  # Its query is dropped.
        return _from_hub_page(page[1])
    _refuse_secrets(url)
    if url.startswith("file://"):
        from urllib.request import url2pathname

        return os.path.abspath(url2pathname(rest.removeprefix("localhost")))
    if url.startswith("hf://"):
        return str(HubLocation.parse(HUB + rest.removeprefix("datasets/")))
    return url.partition("#")[0] if is_web(url) else url.rstrip("/")


def _refuse_secrets(url: str) -> None:
    login = re.search(r"://[^/]*:[^/]*@", url) or (is_web(url) and re.search(r"://[^/]*@", url))
    query = parse_qsl(url.partition("?")[2], keep_blank_values=is_web(url))
    # Elsewhere than on the web, a question mark is usually part of a pattern.
    is_unknown = is_web(url) and not all(_is_known_option(name, value) for name, value in query)
    if login or is_unknown or any(_looks_secret(name, value) for name, value in query):
        raise SourceError(
            "The source's URL holds a password, or a query that may be a token or signature, and "
            "the URL is saved with the dataset. Leave that part out if the server does not need "
            "it. Otherwise give credentials through the environment (such as AWS_ACCESS_KEY_ID or "
            "HF_TOKEN) with an s3:// or hf:// URL, or download the file first."
        )


def _is_known_option(name: str, value: str) -> bool:
    """A server may give a secret any name, and a short one looks like any other word."""
    is_named = _PLAIN_NAME.fullmatch(name.lower()) or _VERSION_NAME.fullmatch(name)
    return bool(is_named or _SWITCH.fullmatch(value.lower()))


def _looks_secret(name: str, value: str) -> bool:
    """Random text counts under any name but a version's."""
    if _SECRET_NAME.search(name):
        return True
    return not _VERSION_NAME.fullmatch(name) and bool(_RANDOM_TEXT.search(f"{name}={value}"))


def _from_hub_page(page: str) -> str:
    parts = [unquote(part) for part in page.strip("/").split("/")]
    repo = HubLocation.parse("/".join(parts[:2])).repo
    if len(parts) < 4 or parts[2] not in ("tree", "blob", "resolve"):
        return HUB + repo
    return str(HubLocation(repo, None if parts[3] == "main" else parts[3], "/".join(parts[4:])))


def _stem(name: str) -> str:
    return _ENDING.sub("", name, count=1)


def default_name(location: str) -> str:
    """The name of the repo, the folder or the file. For a pattern, that of its fixed folder."""
    if location.startswith(HUB):
        return HubLocation.parse(location).repo.partition("/")[2]
    if os.path.isdir(location):
        return os.path.basename(location) or "dataset"
    if os.path.exists(location):
        return _stem(os.path.basename(location)) or "dataset"
    if is_web(location):
        url = urlsplit(location)
        location = url.netloc + unquote(url.path)
    name = "dataset"
    for part in location.replace(os.sep, "/").split("/"):
        if PATTERN.search(part):
            break
        name = _stem(part) or name
    return name
