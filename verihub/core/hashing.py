"""Hashes that are the same in every process and on every machine."""

import hashlib
import json


def digest(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def derive_seed(*parts: object) -> int:
    """An independent 60-bit seed for each combination of parts."""
    return int(digest(*parts)[:15], 16)


def unit_hash(text: str) -> float:
    """Hash a text to a number in [0, 1)."""
    hashed = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(hashed) / 2**48
