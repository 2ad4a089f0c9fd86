"""How the installed release of Flower wants its programs started."""

from importlib import metadata

from flower_dasa.gossip import addresses

OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
"""The environment in which Flower calls nothing outside."""


def flower_is_at_least(minor: int) -> bool:
    return int(metadata.version("flwr").split(".")[1]) >= minor


def control_port(fleet: int, spare: int) -> int:
    """Where the `flwr` command reaches the SuperLink. Older releases need a port of their own for it."""
    return fleet if flower_is_at_least(37) else spare


def superlink_options(host: str, fleet: int, control: int, runtime: int) -> list[str]:
    """Where a SuperLink listens for SuperNodes, for `flwr`, and for its own ServerApps."""
    if flower_is_at_least(37):
        return ["--host", host, "--port", str(fleet)]
    options = ["--fleet-api-address", addresses.join(host, fleet)]
    options += ["--control-api-address", addresses.join(host, control)]
    if flower_is_at_least(35):
        return [*options, "--host", "127.0.0.1", "--port", str(runtime)]
    return [*options, "--serverappio-api-address", f"127.0.0.1:{runtime}"]
