"""`host:port` addresses."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from flower_dasa.errors import InputError


def split(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None and parts.netloc == address and "@" not in address:
            parts.hostname.encode("idna")  # as every look-up will
            return parts.hostname, parts.port
    except UnicodeError:
        raise InputError(
            f"{address!r} is not an address: a part of its host name is empty, too long or not allowed"
        ) from None
    except ValueError:
        pass
    raise InputError(f"{address!r} is not an address: write host:port, with an IPv6 host in [brackets]")


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(address: str) -> bool:
    """Whether traffic to it surely stays on this machine. No name but `localhost` is taken on trust."""
    host, _ = split(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def default_bind(address: str) -> str:
    """Where to listen, so as to be reached at `address`: off loopback, on every interface.

    A device's own name often resolves to loopback, its Wi-Fi address may come late, and a gateway's address
    cannot be bound.
    """
    host, port = split(address)
    return address if is_loopback(address) else join("::" if ":" in host else "0.0.0.0", port)


@contextmanager
def reserved(host: str = "127.0.0.1") -> Iterator[str]:
    """A free address, whose port nothing else can take meanwhile."""
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        yield join(host, holder.getsockname()[1])


def require_protection(address: str, protected: bool) -> None:
    if not (protected or is_loopback(address)):
        raise InputError(
            f"{address} is not a loopback address, so gossip needs TLS: set tls.authority, "
            "tls.certificate and tls.key (`flower-dasa fleet` makes them), or set network.insecure = true "
            "on a network that you trust"
        )
