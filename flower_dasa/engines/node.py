"""One device of a fleet that has no server."""

import threading

from flower_dasa.config import Settings
from flower_dasa.errors import InputError
from flower_dasa.gossip import addresses, tls
from flower_dasa.gossip.server import Listener
from flower_dasa.runtime.events import Watcher
from flower_dasa.runtime.job import Job, Outcome, Seat


def run(job: Job, agent: int, watch: Watcher, stop: threading.Event) -> Outcome:
    network = job.settings.network
    with listen(job.settings, agent) as listener:
        from flower_dasa.runtime import session  # after the checks above, which need not wait for torch

        seat = Seat(listener, [[other] for other in range(network.size)], agent, network.peers)
        return session.run(job, seat, watch, stop)


def listen(settings: Settings, agent: int) -> Listener:
    network = settings.network
    if len(network.peers) != network.size:
        raise InputError(
            f"network.peers must list the {network.size} agents' addresses, not {len(network.peers)}"
        )
    if len(set(network.peers)) < network.size:
        raise InputError("network.peers lists an address twice")
    if not 0 <= agent < network.size:
        raise InputError(f"--agent must be from 0 to {network.size - 1}, not {agent}")
    keys = credentials(settings, agent)
    for address in network.peers:
        addresses.split(address)
        addresses.require_protection(address, bool(keys) or network.insecure)
    if keys and (name := tls.name_of(keys.certificate)) != tls.agent_name(agent):
        raise InputError(f"tls.certificate is that of {name}, not of {tls.agent_name(agent)}")
    return Listener(network.bind or addresses.default_bind(network.peers[agent]), keys, network.insecure)


def credentials(settings: Settings, agent: int) -> tls.Credentials | None:
    """Those that the [tls] table names, if it names any."""
    names = settings.tls.model_dump()
    if not any(names.values()):
        return None
    contents = []
    for key, name in names.items():
        if not name:
            raise InputError(f"tls.{key} is missing: TLS needs tls.authority, tls.certificate and tls.key")
        path = settings.path(name.replace("{agent}", str(agent)))
        try:
            contents.append(path.read_bytes())
        except OSError as error:
            raise InputError(f"tls.{key}: cannot read {path}: {error.strerror}") from error
    return tls.Credentials(*contents)
