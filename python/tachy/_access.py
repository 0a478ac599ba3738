"""Whom the Ray Serve application answers: the rules of `tachy serve`, for a port that Ray has opened."""

import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._errors import Error

OPTIONS = {"api_key", "api_key_file", "no_api_key", "allow_origin"}


class Access:
    def __init__(self, options: Mapping[str, Any]) -> None:
        """`options` are the application's arguments, which `serve run` gives as text."""
        self._no_api_key = str(options.get("no_api_key")).lower() in ("true", "1")
        key = read_key(options, self._no_api_key)
        self._authorization = None if key is None else f"Api-Key {key}".encode()
        given = options.get("allow_origin") or []
        self._origins = {
            canonical(origin.strip()) for origin in (given.split(",") if isinstance(given, str) else given)
        }
        for origin in self._origins:
            if not re.fullmatch(r"[a-z][\w+.-]*://[^\s/*?#@]+", origin):
                raise Error(f"allow_origin has '{origin}'; expected a scheme and a host, such as http://localhost:3000")

    def refusal(self, headers: Mapping[str, str], local_address: str, *, needs_key: bool) -> str | None:
        """Why a request gets status 403. `local_address` is that of the socket on which it has arrived."""
        given = headers.get("authorization", "").encode("latin-1")
        has_key = self._authorization is not None and hmac.compare_digest(given, self._authorization)
        host, origin = headers.get("host", "").lower(), canonical(headers.get("origin", ""))
        names = {"localhost", "host.docker.internal", socket.gethostname().lower()}
        names |= {name_of(allowed.partition("://")[2]) for allowed in self._origins}
        is_known = has_key or address_of(name_of(host)) is not None or name_of(host) in names
        is_loopback = (address := address_of(local_address.removeprefix("::ffff:"))) is not None and address.is_loopback
        if is_loopback and host and not is_known:
            return f"the request is for the host {host[:200]!r}; if a proxy has that name, give its URL as allow_origin"
        # Some websocket libraries give the server's own address as their origin. No page is there.
        if origin and origin not in self._origins and not (is_known and host and origin.partition("://")[2] == host):
            return f"the request comes from a web page at {origin[:200]!r}; to let that in, give it as allow_origin"
        if needs_key and self._authorization is not None and not has_key:
            return "expected the header 'Authorization: Api-Key KEY' with the server's key"
        if needs_key and self._authorization is None and not is_loopback and not self._no_api_key:
            return (
                "the request comes over the network, and there is no API key; give one in TACHY_API_KEY or "
                "api_key_file, or no_api_key=true to answer anyone who can reach the port"
            )
        return None


def read_key(options: Mapping[str, Any], no_api_key: bool) -> str | None:
    key, file = options.get("api_key"), options.get("api_key_file")
    if (key is not None) + (file is not None) + no_api_key > 1:
        raise Error("api_key, api_key_file and no_api_key exclude each other; give one")
    if file is not None:
        try:
            key = Path(file).expanduser().read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise Error(f"cannot read {file}: {error.strerror}") from error
    elif key is None and not no_api_key:
        key = os.environ.get("TACHY_API_KEY")
    if key is not None and not re.fullmatch("[!-~]+", str(key)):
        raise Error(
            "the API key is empty or not fit for an HTTP header; expected letters, digits and punctuation of ASCII"
        )
    return None if key is None else str(key)


def canonical(origin: str) -> str:
    """As a browser writes it."""
    return re.sub(r"^(http:.*):80$|^(https:.*):443$", r"\1\2", origin.lower().removesuffix("/"))


def name_of(authority: str) -> str:
    return authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]


def address_of(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
