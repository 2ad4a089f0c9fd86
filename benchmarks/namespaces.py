"""Several hosts on one machine: network namespaces on a bridge. Needs Linux, root and iproute2.

The bridge is in a namespace of its own and no host has a default route, so no packet can leave them.
"""

import ipaddress
import json
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

SUBNET = ipaddress.ip_network("10.77.0.0/16")
INTERFACE = "eth0"


class Host(NamedTuple):
    namespace: str
    address: str

    @property
    def prefix(self) -> list[str]:
        """Put before a command to run it on this host. The command keeps the process id."""
        return ["ip", "netns", "exec", self.namespace]

    def traffic(self) -> tuple[int, int]:
        """The bytes (sent, received) on its interface so far, with all headers."""
        (link,) = json.loads(_ip("-n", self.namespace, "-json", "-stats", "link", "show", INTERFACE))
        return link["stats64"]["tx"]["bytes"], link["stats64"]["rx"]["bytes"]


@contextmanager
def hosts(count: int) -> Iterator[list[Host]]:
    """On leaving, even by SIGTERM, what still runs on the hosts is killed and they are removed."""
    name = f"dasa-{secrets.token_hex(4)}"
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)))
        switch = stack.enter_context(_namespace(f"{name}-switch"))
        _ip("-n", switch, "link", "add", "name", "br0", "up", "type", "bridge")
        made = []
        for number in range(count):
            host = Host(stack.enter_context(_namespace(f"{name}-{number}")), str(SUBNET[number + 1]))
            far_end = ("type", "veth", "peer", "name", INTERFACE, "netns", host.namespace)
            _ip("-n", switch, "link", "add", "name", f"port{number}", "up", "master", "br0", *far_end)
            _ip(
                "-n", host.namespace, "address", "add", f"{host.address}/{SUBNET.prefixlen}", "dev", INTERFACE
            )
            for interface in ("lo", INTERFACE):
                _ip("-n", host.namespace, "link", "set", interface, "up")
            # Packets of an Ethernet's size, each with its own headers, and not the kernel's bundles of them.
            _ip("-n", host.namespace, "link", "set", INTERFACE, "gso_max_segs", "1")
            made.append(host)
        yield made


@contextmanager
def _namespace(name: str) -> Iterator[str]:
    _ip("netns", "add", name)
    try:
        yield name
    finally:
        for process in _ip("netns", "pids", name).split():
            with suppress(ProcessLookupError):
                os.kill(int(process), signal.SIGKILL)
        _ip("netns", "delete", name)


def _ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout
