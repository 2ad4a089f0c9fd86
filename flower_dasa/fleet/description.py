"""The fleet file: which devices there are, where they are, and what each trains on."""

import ipaddress
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationError, model_validator

from flower_dasa.config.loading import read_toml
from flower_dasa.config.section import BatchSize, Count, Section
from flower_dasa.errors import InputError
from flower_dasa.gossip import addresses

MAX_DEVICES = 1024
OPERATOR, SUPERLINK = "operator", "superlink"
"""The bundles that are not a device's."""
PRIVATE_NETWORKS = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"]


def _matching(pattern: str, meaning: str) -> AfterValidator:
    def check(text: str) -> str:
        if not (re.fullmatch(pattern, text) and text.isprintable()):
            raise ValueError(f"should be {meaning}, not {text!r:.80}")
        return text

    return AfterValidator(check)


def _address(usual_port: int) -> AfterValidator:
    def complete(address: str) -> str:
        has_port = ":" in address.rpartition("]")[2]
        host, port = addresses.split(address if has_port else f"{address}:{usual_port}")
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,252}|[0-9a-f.]*:[0-9a-f.:]+", host):
            raise ValueError(f"{host!r:.80} is neither a host name nor an IP address")
        if not 1024 <= port < 65535:
            raise ValueError(f"the port should be from 1024 to 65534, not {port}: the service is not root")
        return addresses.join(host, port)

    return AfterValidator(complete)


Name = Annotated[str, _matching(r"\w[\w.-]{0,62}", "up to 63 letters, digits, dots, hyphens and underscores")]
DevicePath = Annotated[str, _matching(r"/.{0,4000}", "an absolute path on the device")]
Source = Annotated[
    str, _matching(r"/.{0,4000}|[\w.]+:\w+", "an absolute path on the device or module:function")
]
Network = Annotated[
    str,
    # `ip_network` alone takes any text as an IPv6 scope, line breaks included.
    _matching(r"[0-9a-fA-F.:/]+", "a network such as 192.168.1.0/24"),
    AfterValidator(lambda text: str(ipaddress.ip_network(text))),
]


class Device(Section):
    name: Name
    address: Annotated[str, _address(7000)]
    data: Source | None = None
    test: Source | None = None
    batch_size: BatchSize | None = None
    threads: Count | None = None
    device: str | None = None

    @property
    def own(self) -> dict[str, Any]:
        """The run file's keys that it sets for itself."""
        keys = self.model_dump(by_alias=True, exclude={"name", "address"}, exclude_none=True)
        return {{"data": "data.train", "test": "data.test"}.get(key, key): keys[key] for key in keys}


class SuperLink(Section):
    address: Annotated[str, _address(8000)]
    allow: list[Network] = PRIVATE_NETWORKS
    """Flower asks for no password to start a run, so only these networks may reach it."""


class Fleet(Section):
    run: str = "run.toml"
    label: Name = "run"
    include: list[str] = Field(default_factory=list)
    user: Annotated[str, _matching(r"(?!root$)[a-z_][a-z0-9_-]{0,30}", "a user other than root")] = (
        "flower-dasa"
    )
    venv: DevicePath = "/opt/flower-dasa"
    superlink: SuperLink | None = None
    devices: Annotated[list[Device], Field(min_length=2, max_length=MAX_DEVICES)]

    @model_validator(mode="after")
    def _check(self) -> "Fleet":
        names = [device.name.casefold() for device in self.devices]
        if reserved := {OPERATOR, SUPERLINK} & set(names):
            raise ValueError(f"a device cannot be called {min(reserved)!r}: that is another bundle's name")
        places = [machine.address for machine in (*self.devices, self.superlink) if machine]
        for what, values in (("name", names), ("address", places)):
            value, count = Counter(values).most_common(1)[0]
            if count > 1:
                raise ValueError(f"the {what} {value!r} is given twice")
        for key in ("data", "test"):
            without = [device.name for device in self.devices if getattr(device, key) is None]
            if 0 < len(without) < len(self.devices):
                raise ValueError(f"{without[0]} has no `{key}`: give it for every device, or for none")
        for device in self.devices:
            if self.superlink and _shut_out(device.address, self.superlink.allow):
                raise ValueError(f"{device.name} could not reach the SuperLink: add it to superlink.allow")
        return self


def ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None for a host name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _shut_out(address: str, allowed: list[str]) -> bool:
    number = ip(addresses.split(address)[0])
    if number is None or number.is_loopback or number.is_link_local:
        return False
    return not any(number in ipaddress.ip_network(network) for network in allowed)


def read(path: Path) -> Fleet:
    try:
        return Fleet.model_validate(read_toml(path))
    except ValidationError as error:
        lines = []
        for problem in error.errors()[:10]:
            key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"][:3])
            text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            text = {"extra_forbidden": "unknown key", "missing": "missing"}.get(problem["type"], text)
            lines.append(": ".join(filter(None, [str(path), key[1:], text])))
        raise InputError("\n".join(lines)) from None
