"""Checks on this machine's certificate and port, and on the way to its neighbours and its SuperLink."""

import socket
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

from flower_dasa.engines import node
from flower_dasa.errors import DasaError, InputError
from flower_dasa.fleet import keys, status
from flower_dasa.fleet.doctor.finding import Finding
from flower_dasa.fleet.machine import Machine
from flower_dasa.gossip import addresses, tls

NEW_BUNDLE = "Run `flower-dasa fleet` again, and give each machine its own bundle from that one run."


def examine(machine: Machine, others: list[int]) -> Iterator[Finding]:
    peers = machine.settings.network.peers
    try:
        credentials = machine.credentials()
        if len(peers) != machine.settings.network.size:
            raise InputError(f"network.peers has {len(peers)} addresses, and needs one for each agent")
        for address in peers:
            addresses.require_protection(address, bool(credentials) or machine.settings.network.insecure)
        if fault := credentials and keys.fault(credentials):
            raise InputError(fault)
        yield _certificate(machine, credentials)
    except InputError as error:
        yield Finding("FAIL", "certificate", str(error), f"Run as the service's user. Else: {NEW_BUNDLE}")
        return
    if machine.agent is not None:
        yield _port(machine, machine.agent, credentials)
    with ThreadPoolExecutor(64) as threads:
        yield from threads.map(lambda other: _peer(machine, other, credentials), others)
    if machine.fleet.superlink:
        yield from _superlink(machine, machine.fleet.superlink)


def _certificate(machine: Machine, credentials: tls.Credentials | None) -> Finding:
    if not credentials:
        return Finding("note", "certificate", "none, so gossip is not encrypted")
    key = machine.settings.path(str(machine.settings.tls.key).replace("{agent}", str(machine.agent or 0)))
    if key.stat().st_mode & 0o077:
        return Finding(
            "FAIL", "certificate", f"other users can read {key}", "Set its mode to 600 with chmod."
        )
    return Finding("ok", "certificate", f"{tls.name_of(credentials.certificate)}, and the key is its own")


def _port(machine: Machine, agent: int, credentials: tls.Credentials | None) -> Finding:
    port = addresses.split(machine.settings.network.peers[agent])[1]
    try:
        node.listen(machine.settings, agent).close()
    except DasaError as error:
        running = status.ask(machine.settings.network.peers[agent], agent, credentials)
        if isinstance(running, str):
            return Finding("FAIL", "port", str(error), "Correct the address, or stop what is using it.")
        return Finding("ok", "port", f"this agent is on {port}, {running.stage}")
    return Finding("ok", "port", f"{port} is free")


def _peer(machine: Machine, agent: int, credentials: tls.Credentials | None) -> Finding:
    name, address = machine.fleet.name(agent), machine.settings.network.peers[agent]
    try:
        socket.create_connection(addresses.split(address), status.TIMEOUT).close()
    except ConnectionRefusedError:
        text = f"its host answers, but nothing listens at {address}"
        return Finding("note", name, text, "If it should be in a run, check the port and read its log.")
    except OSError as error:
        return _unreachable(name, address, error)
    answer = status.ask(address, agent, credentials)
    if isinstance(answer, str):
        return Finding("FAIL", name, answer, f"Another program or fleet may be there. Else: {NEW_BUNDLE}")
    return Finding("ok", name, f"{address} is {answer.stage}")


def _superlink(machine: Machine, address: str) -> Iterator[Finding]:
    wanted, installed = machine.fleet.flower, metadata.version("flwr")
    if wanted.split(".")[:2] != installed.split(".")[:2]:
        text = f"the bundle is for Flower {wanted}, and this is {installed}"
        yield Finding(
            "FAIL", "flower", text, "Install one release everywhere: FLOWER=RELEASE deploy/install.sh"
        )
    host, port = addresses.split(address)
    pinned = machine.settings.path(str(machine.settings.tls.authority)).with_name(keys.SUPERLINK)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2", "http/1.1"])
    try:
        context.load_verify_locations(pinned)
        with socket.create_connection((host, port), status.TIMEOUT) as connection:
            context.wrap_socket(connection, server_hostname=host).close()
    except (ssl.SSLError, FileNotFoundError) as error:
        yield Finding("FAIL", "superlink", f"{address} does not match {pinned}: {error}", NEW_BUNDLE)
    except OSError as error:
        failure = _unreachable("superlink", address, error)
        yield failure._replace(
            advice=f"{failure.advice} Its service must be running, and allow this machine."
        )
    else:
        yield Finding("ok", "superlink", f"{address} shows the right certificate")


def _unreachable(name: str, address: str, error: OSError) -> Finding:
    if isinstance(error, socket.gaierror):
        advice = "Correct the name, or give its IP address in the fleet file."
    else:
        advice = "Switch it on, check its address, and open that TCP port in any firewall."
    return Finding("FAIL", name, f"cannot reach {address}: {error.strerror or error}", advice)
