"""What a SuperNode's `--node-config` says, and what the node keeps on its own disk."""

import fcntl
import hashlib
import os
import random
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from flower_dasa import files
from flower_dasa.config import Settings, override
from flower_dasa.config.network import MAX_AGENTS
from flower_dasa.errors import InputError, RunError, StoppedError
from flower_dasa.flower.protocol import Peer
from flower_dasa.gossip import addresses, tls

OWN_SETTINGS = ("data.train", "data.test", "data.root", "batch-size", "folder", "device", "threads")
"""The run file's keys that a node may set for itself."""
TEXT_KEYS = ("state", "address", "bind", "tls.key", "tls.certificate", "tls.authority")

# Below the ports that systems hand out to outgoing connections, so that one stays free between messages.
PORTS = range(20_000, 32_000)


def home() -> Path:
    """Our folder in Flower's own."""
    return Path(os.environ.get("FLWR_HOME", "~/.flwr"), "flower-dasa").expanduser().absolute()


def whole_number(config: Mapping[str, Any], key: str, least: int) -> int:
    value = config.get(key)
    if type(value) is not int or not least <= value < MAX_AGENTS + least:
        raise InputError(f"--node-config needs {key}, a whole number from {least}, not {value!r}")
    return value


class Device:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config
        self.agent = whole_number(config, "partition-id", 0)
        for key, value in config.items():
            if key in TEXT_KEYS:
                if not isinstance(value, str):
                    raise InputError(f"--node-config: {key} should be text, not {value!r}")
            elif key.partition(".")[0] in Settings.model_fields and "." in key and key not in OWN_SETTINGS:
                raise InputError(f"--node-config: a node cannot set {key}, only {', '.join(OWN_SETTINGS)}")
        self._state = Path(config.get("state", home())).expanduser() / tls.agent_name(self.agent)

    def settings(self, shared: Settings) -> Settings:
        own = {key: self._config[key] for key in OWN_SETTINGS if key in self._config}
        # A file that the node names is its own, not a data set to share out.
        return override(shared, own | ({"data.partition": "none"} if "data.train" in own else {}))

    def peer(self, listed: list[str]) -> Peer:
        """Its address and certificate, which stay the same across restarts."""
        address = self._config.get("address") or dict(enumerate(listed)).get(self.agent)
        address = address or self._kept("address", _loopback_address).decode()
        addresses.split(address)
        return Peer(address=address, certificate=self.credentials().certificate.decode())

    def bind(self, address: str, settings: Settings) -> str:
        return str(self._config.get("bind") or settings.network.bind or addresses.default_bind(address))

    def credentials(self, trusted: bytes = b"") -> tls.Credentials:
        """Its own, unless it is given some. An authority also lets in others, such as an operator."""
        if "tls.key" in self._config or "tls.certificate" in self._config:
            key, certificate = self._given("tls.key"), self._given("tls.certificate")
        else:
            key = self._kept("key.pem", tls.make_key)
            certificate = self._kept(
                "certificate.pem", lambda: tls.self_signed(tls.agent_name(self.agent), key)
            )
        authority = self._given("tls.authority") if "tls.authority" in self._config else b""
        return tls.Credentials(trusted + b"\n" + authority, certificate, key)

    def folder(self, out: str) -> Path:
        """This device's output folder for the run whose strategy writes to `out`."""
        return self._state / "runs" / f"{Path(out).name[:64]}-{hashlib.sha256(out.encode()).hexdigest()[:8]}"

    def _given(self, key: str) -> bytes:
        if key not in self._config:
            raise InputError(f"--node-config: tls.key and tls.certificate go together, and {key} is missing")
        try:
            return Path(self._config[key]).expanduser().read_bytes()
        except OSError as error:
            raise InputError(
                f"--node-config: {key}: cannot read {self._config[key]}: {error.strerror}"
            ) from error

    def _kept(self, name: str, make: Callable[[], bytes]) -> bytes:
        path = self._state / name
        try:
            self._state.mkdir(parents=True, exist_ok=True)
            # Two runs may ask a new node who it is at the same moment.
            with (self._state / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not path.exists():
                    files.write(path, make(), mode=0o600)
                return path.read_bytes()
        except OSError as error:
            raise InputError(f"--node-config: state: cannot use {self._state}: {error.strerror}") from error


class Claim:
    """One ClientApp at a time trains in a folder. One left by a lost SuperLink gives way to a new run."""

    def __init__(self, folder: Path, secret: str) -> None:
        self._path, self._lock = folder / "checkpoints" / "claim", folder / "checkpoints" / "lock"
        self._token = hashlib.sha256(secret.encode()).digest()
        files.write(self._path, self._token)

    def superseded(self) -> bool:
        with suppress(OSError):
            return self._path.read_bytes() != self._token
        return False

    @contextmanager
    def held(self, stop: threading.Event) -> Iterator[None]:
        """Waits for the holder, which ends by itself if it is of this round, and is stopping if it isn't."""
        with self._lock.open("w") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if stop.wait(0.2):
                    raise StoppedError("stopped before training began")
            yield


def _loopback_address() -> bytes:
    for port in random.SystemRandom().sample(PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}".encode()
    raise RunError('found no free port: add address="HOST:PORT" to --node-config')
