"""A short text that changes when a value does."""

import hashlib
import json

_ENCODER = json.JSONEncoder(sort_keys=True, default=str)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(_ENCODER.encode(parts).encode()).hexdigest()[:24]
