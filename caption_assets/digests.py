"""The hashes behind every id and fingerprint. They are stored, so they must never change."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object, length: int = 16) -> str:
    """Hex digits of the SHA-256 of JSON-able `parts`, whatever the order of their keys."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def file_sha256(path: Path) -> str:
    """Empty for a file that cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
