"""Which network interface leads to a job's other nodes."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket

from ..checks.launch import selected_interfaces

_SIOCGIFADDR = 0x8915


def address_towards(host: str) -> str | None:
    """This node's own IPv4 address on the route there. Connecting a datagram socket sends nothing."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as outward:
        outward.connect((host, 1))
        return str(outward.getsockname()[0])
    return None


def gloo_interface(own_address: str | None) -> str | None:
    """The one that NCCL is told to use, or else the one with this address.

    Left alone, gloo goes by the host name, which Debian puts on 127.0.1.1.
    """
    if os.environ.get("GLOO_SOCKET_IFNAME"):
        return os.environ["GLOO_SOCKET_IFNAME"]
    addresses = {}
    for _, name in socket.if_nameindex():
        with contextlib.suppress(OSError), socket.socket() as any_socket:
            addresses[name] = socket.inet_ntoa(
                fcntl.ioctl(any_socket, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))[20:24]
            )
    setting = os.environ.get("NCCL_SOCKET_IFNAME")
    told = selected_interfaces(setting, list(addresses)) if setting else []
    return next(iter(told + [name for name, address in addresses.items() if address == own_address]), None)
