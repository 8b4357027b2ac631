"""Ports that a job publishes."""

from __future__ import annotations

import ipaddress
import re

from envforge.errors import InputError

_PORT = re.compile(r"(?:(\[[^\]]+\]|[^:]*\.[^:]*|localhost):)?(?:(\d{1,5}):)?(\d{1,5})(/tcp|/udp)?", re.ASCII)


def published_port(text: str) -> str:
    """As engines take it. Given no address, they would listen on every one."""
    if (match := _PORT.fullmatch(text)) and all(0 < int(port) < 65536 for port in match.group(2, 3) if port):
        address, outside, inside, protocol = match.groups("")
        address = "127.0.0.1" if address in ("", "localhost") else address
        try:
            ipaddress.ip_address(address.strip("[]"))
        except ValueError:
            pass
        else:
            return f"{address}:{outside or inside}:{inside}{protocol}"
    raise InputError(f"--publish: {text!r} is not PORT, HOST_PORT:PORT or ADDRESS:HOST_PORT:PORT")
