"""Which key a server is sent, if any, and keeping it out of what the server says."""

import ipaddress
import json
import os
from contextlib import suppress
from urllib.parse import quote

import httpx

from verihub.core.errors import InputError

OPENAI_KEY = "OPENAI_API_KEY"

_OPENAI = "https://api.openai.com"
_SHORTEST_SECRET = 12


def is_local(url: str) -> bool:
    host = httpx.URL(url).host
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def is_private_channel(url: str) -> bool:
    return httpx.URL(url).scheme == "https" or is_local(url)


def is_openai(url: str) -> bool:
    """Whether the host is OpenAI's or Azure's. This decides how a request is worded, and never where a key goes."""
    return httpx.URL(url).host.endswith((".openai.com", ".openai.azure.com"))


def _origin(url: str) -> tuple[str, str, int | None] | None:
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        return parsed.scheme, parsed.host, parsed.port
    return None


class Key:
    """A secret from an environment variable, which is never shown. As httpx's `auth`, it sends a bearer token."""

    def __init__(self, variable: str | None) -> None:
        self.variable = variable
        self._secret = os.environ.get(variable, "").strip() if variable else ""
        if not (self._secret.isascii() and self._secret.isprintable()):  # httpx would quote it in its own error.
            raise InputError(f"${variable} holds a line break or another character that no key has")

    @classmethod
    def for_server(cls, url: str, variable: str | None) -> "Key":
        """Use the variable that the user named, or else OpenAI's if the address is the one its own client uses."""
        is_its_own = _origin(url) == _origin(os.environ.get("OPENAI_BASE_URL") or _OPENAI)
        key = cls(variable or (OPENAI_KEY if is_its_own else None))
        if key._secret and not is_private_channel(url):
            raise InputError(
                f"the key in ${key.variable} would cross the network unencrypted to {url}. Use an https address or "
                "an SSH tunnel to localhost. If that server needs no key, unset the variable."
            )
        return key

    def __call__(self, request: httpx.Request) -> httpx.Request:
        if self._secret:
            request.headers["Authorization"] = f"Bearer {self._secret}"
        return request

    @property
    def advice(self) -> str:
        if self.variable:
            return f"Check the key in ${self.variable}."
        return (
            f"No key was sent, since ${OPENAI_KEY} is for OpenAI. Name the variable with this server's key as "
            "`api_key_env`, or --api-key-env."
        )

    def scrubbed(self, text: str) -> str:
        """Some servers repeat a key that they refuse, as it is or escaped."""
        escaped = json.dumps(self._secret)[1:-1]
        for form in filter(None, (self._secret, escaped, escaped.replace("/", "\\/"), quote(self._secret, safe=""))):
            text = text.replace(form, "[key]")
        return text

    def scrubbed_reply(self, text: str) -> str:
        """A short key is a placeholder, such as EMPTY, and a reply may hold that word in its own right."""
        return self.scrubbed(text) if len(self._secret) >= _SHORTEST_SECRET else text
