"""The hash behind every id and fingerprint. Its output is stored, so it must never change."""

import hashlib
import json


def digest(*parts: object, length: int = 16) -> str:
    """Hex digits of the SHA-256 of JSON-able `parts`, whatever the order of their keys."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]
