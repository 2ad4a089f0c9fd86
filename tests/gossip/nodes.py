"""Nodes in threads of this process, over real gRPC on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from flower_dasa.engines import node
from flower_dasa.errors import DasaError
from flower_dasa.gossip import addresses
from flower_dasa.runtime.events import ignore


def free_addresses(count, host="127.0.0.1"):
    with ExitStack() as stack:
        held = [stack.enter_context(addresses.reserved()) for _ in range(count)]
        return [f"{host}:{addresses.split(address)[1]}" for address in held]


def run_nodes(jobs, watch=ignore):
    """Each node's outcome or error. `jobs` is keyed by agent."""

    def one(agent):
        try:
            return node.run(jobs[agent], agent, watch if agent == 0 else ignore, threading.Event())
        except DasaError as error:
            return error

    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(one, jobs))
