"""The systemd units of a fleet. Whatever a user wrote enters one only through `quote`."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from flower_dasa.errors import DivergedError, InputError, StoppedError
from flower_dasa.fleet import keys
from flower_dasa.fleet.description import Device, Fleet, SuperLink
from flower_dasa.flower import releases
from flower_dasa.gossip import addresses

DEVICE, SUPERLINK = "flower-dasa", "flower-dasa-superlink"
"""The services. Each has its bundle under /etc, and what it writes under /var/lib, by the same name."""
RUN_FILE, NODE_CONFIG = "run.toml", "node.toml"

# A Jetson's GPU needs its device files and writable code, so nothing here restricts those.
_HARDENING = """\
UMask=0027
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectSystem=strict
ProtectHome=read-only
ProtectProc=invisible
ProtectHostname=yes
ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectKernelLogs=yes
ProtectControlGroups=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM"""


def bundle(service: str) -> str:
    return f"/etc/{service}"


def state(service: str) -> str:
    return f"/var/lib/{service}"


def quote(word: str) -> str:
    """One word of a setting's value, with no specifier in it. The fleet file holds no control characters."""
    word = word.replace("%", "%%")
    return word if re.fullmatch(r"[\w/.:=%+@-]+", word) else '"{}"'.format(re.sub(r'(["\\])', r"\\\1", word))


def node(fleet: Fleet, agent: int, run_name: str) -> str:
    device, out = fleet.devices[agent], f"{state(DEVICE)}/runs/{run_name}"
    arguments = ["node", f"{bundle(DEVICE)}/{RUN_FILE}", "--agent", str(agent), "--out", out, "--resume"]
    unit = [
        f"Description=Flower DASA on {device.name}",
        # Waiting for peers is slow enough never to reach this limit; a failure that repeats at once does.
        "StartLimitIntervalSec=1h",
        "StartLimitBurst=10",
    ]
    service = [
        f"ExecStartPre={_command('/bin/ln', '-sfn', f'runs/{run_name}', f'{state(DEVICE)}/current')}",
        f"ExecStart={_command(f'{fleet.venv}/bin/flower-dasa', *arguments)}",
        "Restart=on-failure",
        f"RestartPreventExitStatus={InputError.exit_status} {DivergedError.exit_status} SIGILL",
        f"SuccessExitStatus={StoppedError.exit_status}",
    ]
    return _unit(fleet, DEVICE, unit, service, _paths(device))


def supernode(fleet: Fleet, link: SuperLink, device: Device) -> str:
    here = bundle(DEVICE)
    arguments = ["--superlink", link.address, "--root-certificates", f"{here}/{keys.SUPERLINK}"]
    arguments += ["--auth-supernode-private-key", f"{here}/{keys.NODE_KEY}"]
    arguments += ["--node-config", f"{here}/{NODE_CONFIG}"]
    if not releases.flower_is_at_least(35):
        arguments += ["--clientappio-api-address", "127.0.0.1:9094"]
    # The SuperLink turns away a node whose clock is minutes off, and a Pi has no clock of its own.
    unit = [f"Description=Flower DASA SuperNode on {device.name}", "After=time-sync.target"]
    return _unit(fleet, DEVICE, unit, _flower(fleet, DEVICE, "flower-supernode", arguments), _paths(device))


def superlink(fleet: Fleet, link: SuperLink) -> str:
    here, (host, port) = bundle(SUPERLINK), addresses.split(link.address)
    anywhere, certificate = "::" if ":" in host else "0.0.0.0", f"{here}/{keys.CERTIFICATE}"
    arguments = ["--ssl-certfile", certificate, "--ssl-ca-certfile", certificate]
    arguments += ["--ssl-keyfile", f"{here}/{keys.KEY}", "--enable-supernode-auth"]
    arguments += ["--database", f"{state(SUPERLINK)}/superlink.db"]
    arguments += releases.superlink_options(anywhere, port, addresses.split(control_address(link))[1], 9091)
    service = _flower(fleet, SUPERLINK, "flower-superlink", arguments)
    service += ["IPAddressDeny=any", f"IPAddressAllow={' '.join(['localhost', 'link-local', *link.allow])}"]
    return _unit(fleet, SUPERLINK, ["Description=Flower DASA SuperLink"], service, [])


def control_address(link: SuperLink) -> str:
    host, port = addresses.split(link.address)
    return addresses.join(host, releases.control_port(port, port + 1))


def _flower(fleet: Fleet, service: str, program: str, arguments: list[str]) -> list[str]:
    environment = [
        # Flower starts its other programs by name.
        f"PATH={fleet.venv}/bin:/usr/local/bin:/usr/bin:/bin",
        f"FLWR_HOME={state(service)}",
        *(f"{name}={value}" for name, value in releases.OFFLINE.items()),
    ]
    return [
        f"ExecStart={_command(f'{fleet.venv}/bin/{program}', *arguments)}",
        # These outlive any one run, and a SuperNode exits for as long as it is not yet registered.
        "Restart=always",
        *(f"Environment={quote(assignment)}" for assignment in environment),
    ]


def _paths(device: Device) -> list[PurePosixPath]:
    return [PurePosixPath(source) for source in (device.data, device.test) if source and source[0] == "/"]


def _command(program: str, *arguments: str) -> str:
    return " ".join([quote(program), *(quote(word.replace("$", "$$")) for word in arguments)])


def _unit(
    fleet: Fleet, name: str, unit: Iterable[str], service: Iterable[str], data: list[PurePosixPath]
) -> str:
    hidden = any(path.is_relative_to(folder) for path in data for folder in ("/tmp", "/var/tmp"))
    lines = [
        "# Written by `flower-dasa fleet`. Change the fleet file, not this.",
        "[Unit]",
        *unit,
        "Wants=network-online.target",
        "After=network-online.target",
        *(f"RequiresMountsFor={quote(str(path))}" for path in data if ".." not in path.parts),
        "",
        "[Service]",
        f"User={fleet.user}",
        f"StateDirectory={name}",
        "StateDirectoryMode=0750",
        f"WorkingDirectory={state(name)}",
        *service,
        f"Environment=HOME={state(name)}",
        "Environment=PYTHONUNBUFFERED=1",
        "RestartSec=15",
        "TimeoutStopSec=180",
        "",
        "ReadWritePaths=/tmp" if hidden else "PrivateTmp=yes",
        _HARDENING,
        "",
        "[Install]",
        "WantedBy=multi-user.target",
    ]
    return "\n".join(lines) + "\n"
