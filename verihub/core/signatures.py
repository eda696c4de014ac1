"""Prove that a request comes from a holder of a server's token, without sending the token."""

import hashlib
import hmac
import time

SCHEME = "Verihub-HMAC"
VALID_SECONDS = 300


def body_hash(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


def signature(token: str, method: str, path: str, query: bytes, hashed_body: str, at: int) -> str:
    """Build an `Authorization` header. It signs only the path's last part, since a proxy may strip the others."""
    signed = "\n".join([method, path.rpartition("/")[2], query.hex(), hashed_body, str(at)])
    return f"{SCHEME} {at}.{hashed_body}.{hmac.new(token.encode(), signed.encode(), 'sha256').hexdigest()}"


def signed_body(header: str, token: str, method: str, path: str, query: bytes) -> str | None:
    """The hash that the body must have, if the header is a recent signature of this request."""
    try:
        at, hashed_body, _ = header.removeprefix(f"{SCHEME} ").split(".")
        expected = signature(token, method, path, query, hashed_body, int(at))
        is_recent = abs(int(time.time()) - int(at)) <= VALID_SECONDS
    except ValueError:
        return None
    return hashed_body if is_recent and hmac.compare_digest(header.encode(), expected.encode()) else None
