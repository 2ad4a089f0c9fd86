"""Flower's programs in a private home: they call nothing outside, and end when their owner does."""

import os
import secrets
import shutil
import signal
import site
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import tomli_w

from flower_dasa.errors import RunError
from flower_dasa.flower import releases
from flower_dasa.gossip import addresses

START_SECONDS = 120.0

# Runs a command, and kills its whole process group when it ends or when our end of stdin closes. The kernel
# closes that however we die, and Flower's other processes follow their parents, so none is left behind.
KEEPER = 'exec 3<&0; { read -r _ <&3; kill -9 0; } & "$@" </dev/null 3<&-; kill -9 0'


def free_port() -> int:
    with addresses.reserved() as address:
        return addresses.split(address)[1]


class Program:
    """A command and all that it starts."""

    def __init__(self, command: tuple[str, ...], environment: Mapping[str, str], log: Path) -> None:
        self.log = log
        with log.open("ab") as output:
            self._keeper = subprocess.Popen(
                ["/bin/sh", "-c", KEEPER, "sh", *command],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._keeper.pid

    @property
    def running(self) -> bool:
        return self._keeper.poll() is None

    def tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])

    def kill(self) -> None:
        """Ends every process at once, as a power cut would."""
        family: list[psutil.Process] = []
        if self.running:
            keeper = psutil.Process(self.pid)
            family = [keeper, *keeper.children(recursive=True)]
        for process in family:
            # By group, which also catches a child born since the list was made. Flower starts several groups.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(os.getpgid(process.pid), signal.SIGKILL)
        self._keeper.communicate()
        deadline = time.monotonic() + 10
        for process in family:
            with suppress(psutil.NoSuchProcess):
                while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.01)


class Sandbox(ExitStack):
    """A temporary home for Flower and Ray. Leaving it ends the programs that it started, and removes it."""

    def __init__(self) -> None:
        super().__init__()
        # Not $TMPDIR: Ray keeps Unix sockets here, and their paths must be short.
        self.home = Path(tempfile.mkdtemp(prefix="dasa-", dir="/tmp"))
        self.callback(shutil.rmtree, self.home, ignore_errors=True)
        # Without this file Ray asks cloud metadata services where it runs, even with its statistics off.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")},
            "HOME": str(self.home),
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONUNBUFFERED": "1",
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", os.defpath),
            "FLWR_HOME": str(self.home),
            **releases.OFFLINE,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": str(self.home),
            # Ray would hide the GPUs from actors that reserve none.
            "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
        }
        if "RAY_ADDRESS" not in os.environ:
            # A Ray of our own takes 127.0.0.1 as its address, and serves only those who know its token.
            self.environment |= {
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
            }

    def start(self, name: str, *command: str, **environment: str) -> Program:
        program = Program(command, self.environment | environment, self.home / f"{name}.log")
        self.callback(program.kill)
        return program

    def superlink(
        self,
        *options: str,
        authority: Path | None = None,
        port: int = 0,
        check: Callable[[], None] = lambda: None,
    ) -> Program:
        """Starts a SuperLink on loopback, and makes it the one that `flwr` talks to.

        SuperNodes reach it on `port`. It is plaintext unless `authority` names the certificate that signed
        the one in `options`. `check` is called during the wait, and may raise to end it.
        """
        fleet = port or free_port()
        control = releases.control_port(fleet, free_port())
        options += tuple(releases.superlink_options("127.0.0.1", fleet, control, free_port()))
        options += ("--ssl-ca-certfile", str(authority)) if authority else ("--insecure",)
        trust = {"root-certificates": str(authority)} if authority else {"insecure": True}
        connections = {"default": "private", "private": {"address": f"127.0.0.1:{control}", **trust}}
        (self.home / "config.toml").write_text(tomli_w.dumps({"superlink": connections}))

        program = self.start("superlink", "flower-superlink", *options)
        deadline = time.monotonic() + START_SECONDS
        while program.running and time.monotonic() < deadline:
            check()
            with suppress(OSError), socket.create_connection(("127.0.0.1", control), timeout=1):
                return program
            time.sleep(0.05)
        raise RunError(f"Flower's SuperLink did not start:\n{program.tail()}")
