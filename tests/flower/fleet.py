"""A real SuperLink and SuperNodes on loopback, for tests and benchmarks."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from flower_dasa.fleet import keys
from flower_dasa.flower.releases import flower_is_at_least
from flower_dasa.flower.sandbox import Program, Sandbox, free_port

CLIENTS = Path(__file__).parents[2] / "clients"
T = TypeVar("T")


def wait_for(what: str, look: Callable[[], T | None], seconds: float = 600, period: float = 0.1) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(period)
    return found


def pairs(values: dict[str, object]) -> str:
    """As --run-config and --node-config take them."""
    return " ".join(f"{key}={json.dumps(value, default=str)}" for key, value in values.items())


class Fleet(Sandbox):
    def __init__(self, secure: bool = False) -> None:
        """With `secure`, the SuperLink has TLS and a database, and admits only registered nodes."""
        super().__init__()
        self._secure, self._port = secure, free_port()
        self._authority = self.home / "link.pem"
        certificate, key = keys.superlink(self.home, "localhost")
        self._authority.write_bytes(certificate)
        (self.home / "link.key").write_bytes(key)

    def start_link(self, *options: str) -> Program:
        if self._secure:
            options += ("--ssl-certfile", f"{self.home}/link.pem", "--ssl-keyfile", f"{self.home}/link.key")
            options += ("--enable-supernode-auth", "--database", f"{self.home}/link.db")
        return self.superlink(*options, authority=self._authority if self._secure else None, port=self._port)

    def start_node(self, agent: int, config: dict[str, object] | None = None) -> Program:
        """Its home, and so its keys and checkpoints, outlast it."""
        options = ["--superlink", f"127.0.0.1:{self._port}"]
        options += ["--node-config", pairs({"partition-id": agent, **(config or {})})]
        if flower_is_at_least(35):
            options += ["--port", str(free_port())]
        else:
            options += ["--clientappio-api-address", f"127.0.0.1:{free_port()}"]
        if self._secure:
            options += ["--root-certificates", str(self._authority)]
            options += ["--auth-supernode-private-key", str(self._registered_key(agent))]
        else:
            options += ["--insecure"]
        return self.start(
            f"node-{agent}", "flower-supernode", *options, FLWR_HOME=f"{self.home}/node-{agent}"
        )

    def device_folder(self, agent: int, out: Path) -> Path | None:
        return next(self.home.glob(f"node-{agent}/flower-dasa/agent-{agent}/runs/{out.name}-*"), None)

    def flwr(self, *arguments: str) -> dict:
        command = ["flwr", *arguments, "--format", "json"]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=300)
        answer = json.loads(done.stdout)
        assert answer["success"], answer
        return answer

    def submit(self, app: Path, config: dict[str, object], *options: str) -> str:
        """The id of the new run."""
        return self.flwr("run", str(app), "--run-config", pairs(config), *options)["run-id"]

    def run(self, app: Path, config: dict[str, object], *options: str) -> str:
        """Runs an app to its end, and returns its log."""
        (self.home / "run.log").unlink(missing_ok=True)
        overrides = ("--run-config", pairs(config)) if config else ()
        program = self.start("run", "flwr", "run", str(app), "--stream", *overrides, *options)
        wait_for("the run to end", lambda: not program.running)
        return program.log.read_text()

    def _registered_key(self, agent: int) -> Path:
        path = self.home / f"node-{agent}.key"
        if not path.exists():
            public, private = keys.supernode(self.home)
            path.write_bytes(private)
            path.with_suffix(".pub").write_bytes(public)
            self.flwr("supernode", "register", str(path.with_suffix(".pub")))
        return path
