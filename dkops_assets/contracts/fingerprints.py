"""Hashes plain values, so that the stored state can tell whether a contract or an input changed."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """Return 24 hex digits that change when any of the values does.

    Fingerprints are stored, so the way that they are computed must never change.
    """
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:24]
