"""What each machine of a fleet is given. A private key is in its owner's bundle, and in no other."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli
import tomli_w

from flower_dasa import config, files
from flower_dasa.config import Settings
from flower_dasa.errors import InputError, RunError
from flower_dasa.fleet import keys, manifest, units
from flower_dasa.fleet.description import OPERATOR, SUPERLINK, SuperLink
from flower_dasa.fleet.plan import FILE_KEYS, Plan
from flower_dasa.gossip import addresses, tls

Bundle = dict[str, bytes]
"""Contents by path."""

TLS_FILES = {"tls.authority": keys.TRUSTED, "tls.certificate": keys.CERTIFICATE, "tls.key": keys.KEY}
KEPT = (keys.KEY, keys.CERTIFICATE, keys.NODE_KEY)
"""What a bundle keeps even when it has no use for it: a machine that comes back is known by these."""


def write(plan: Plan, out: Path, app: Mapping[str, str]) -> list[str]:
    """Writes the bundles under `out`, and returns the devices that have left the fleet or moved in it.

    `app` holds the files of a Flower app that reads the run file beside it.
    """
    if out.exists() and (not out.is_dir() or (any(out.iterdir()) and not (out / OPERATOR).is_dir())):
        raise InputError(f"{out} holds something other than bundles: choose another --out")
    fleet, link = plan.fleet, plan.fleet.superlink
    names = [device.name for device in fleet.devices]
    earlier = manifest.read(out / OPERATOR)
    displaced = [name for agent, name in enumerate(earlier.names) if names[agent : agent + 1] != [name]]
    # Certificates never expire, so only a new authority stops such a device from passing for its old agent.
    bundles = _gossip(plan, out, keys.authority(out / OPERATOR, renew=bool(displaced)))
    if link:
        _add_flower(bundles, plan, link, out, app)
    else:
        run_name = plan.run_name()
        for agent, name in enumerate(names):
            bundles[name][f"{units.DEVICE}.service"] = units.node(fleet, agent, run_name).encode()
    about = manifest.Manifest(
        names=names, superlink=link.address if link else None, flower=metadata.version("flwr")
    )
    for name, bundle in bundles.items():
        bundle[manifest.FILE] = about.model_dump_json(indent=2, exclude={"written"}).encode()
        _add_included(bundle, plan.included if name in names else {})
    about.written = sorted(f"{name}/{path}" for name, bundle in bundles.items() for path in bundle)
    bundles[OPERATOR][manifest.FILE] = about.model_dump_json(indent=2).encode()
    _remove_stale(out, earlier, about)
    for name, bundle in bundles.items():
        for path, contents in bundle.items():
            files.write(out / name / path, contents, mode=0o600 if path.endswith(".key") else 0o644)
    files.write(out / ".gitignore", b"*\n")
    return displaced


def _remove_stale(out: Path, earlier: manifest.Manifest, now: manifest.Manifest) -> None:
    """Only files that this command wrote, since runs and Flower keep theirs in the same folders."""
    for name in {*earlier.written} - {*now.written}:
        path = out / name
        inside = path.parent.resolve().is_relative_to(out.resolve())
        if inside and path.is_file() and name.partition("/")[2] not in KEPT:
            try:
                path.unlink()
            except OSError as error:
                raise RunError(f"cannot remove {path}: {error.strerror}") from error
            with suppress(OSError):
                for folder in Path(name).parents[:-1]:
                    (out / folder).rmdir()


def _gossip(plan: Plan, out: Path, authority: keys.Pair) -> dict[str, Bundle]:
    """The settings and credentials of the operator and the devices."""
    # Under Flower the devices learn each other's certificates from the SuperLink, so each vouches for itself.
    signer = None if plan.fleet.superlink else authority
    devices = {device.name: agent for agent, device in enumerate(plan.fleet.devices)}
    pairs = {name: keys.party(out / name, tls.agent_name(agent), signer) for name, agent in devices.items()}
    trusted = authority[0] + b"".join(() if signer else (certificate for certificate, _ in pairs.values()))

    def bundle(run_file: bytes, own: keys.Pair) -> Bundle:
        return {units.RUN_FILE: run_file, keys.TRUSTED: trusted, keys.CERTIFICATE: own[0], keys.KEY: own[1]}

    here = (out / OPERATOR).resolve()
    rehearsal = {key: str(here / name) for key, name in TLS_FILES.items()} | {"folder": plan.shared.folder}
    operator = bundle(_run_file(plan.shared, rehearsal), keys.party(here, OPERATOR, authority))
    return {
        OPERATOR: operator | {keys.AUTHORITY: authority[0], keys.AUTHORITY_KEY: authority[1]},
        **{name: bundle(_run_file(plan.devices[devices[name]], TLS_FILES), pairs[name]) for name in devices},
    }


def _add_flower(
    bundles: dict[str, Bundle], plan: Plan, link: SuperLink, out: Path, app: Mapping[str, str]
) -> None:
    fleet, operator, there = plan.fleet, bundles[OPERATOR], units.bundle(units.DEVICE)
    certificate, key = keys.superlink(out / SUPERLINK, addresses.split(link.address)[0])
    unit = units.superlink(fleet, link).encode()
    bundles[SUPERLINK] = {keys.CERTIFICATE: certificate, keys.KEY: key, f"{units.SUPERLINK}.service": unit}
    for agent, device in enumerate(fleet.devices):
        operator[f"nodes/{device.name}.pub"], private = keys.supernode(out / device.name)
        own = {"partition-id": agent, "address": device.address, **device.own}
        own |= {key: f"{there}/{name}" for key, name in TLS_FILES.items()}
        bundles[device.name] |= {
            keys.SUPERLINK: certificate,
            keys.NODE_KEY: private,
            units.NODE_CONFIG: tomli_w.dumps(own).encode(),
            f"{units.DEVICE}.service": units.supernode(fleet, link, device).encode(),
        }
    pinned = str((out / OPERATOR / keys.SUPERLINK).resolve())
    connection = {"address": units.control_address(link), "root-certificates": pinned}
    operator["config.toml"] = tomli_w.dumps({"superlink": {"default": "fleet", "fleet": connection}}).encode()
    operator[keys.SUPERLINK] = certificate
    operator |= {f"app/{path}": contents for path, contents in _app(plan, app).items()}


def _app(plan: Plan, template: Mapping[str, str]) -> Bundle:
    """Started again after a failure, it goes on where it was."""
    project = tomli.loads(template["pyproject.toml"])
    out = f"{units.state(units.SUPERLINK)}/runs/{plan.run_name()}"
    project["tool"]["flwr"]["app"]["config"] |= {"out": out, "resume": True}
    # Flower carries an app's code to the devices, but drops weights and graph files.
    values, there = config.dotted(plan.shared), units.bundle(units.DEVICE)
    moved = {
        key: f"{there}/{values[key]}" for key in FILE_KEYS if str(Path(values.get(key, ""))) in plan.included
    }
    app = {name: text.encode() for name, text in template.items()}
    app |= {"pyproject.toml": tomli_w.dumps(project).encode(), units.RUN_FILE: _run_file(plan.shared, moved)}
    _add_included(app, plan.included)
    return app


def _add_included(bundle: Bundle, included: Bundle) -> None:
    if taken := bundle.keys() & included.keys():
        raise InputError(
            f"cannot put {min(taken)!r} in the bundles, which have a file of that name: rename it"
        )
    bundle |= included


def _run_file(settings: Settings, changes: Mapping[str, Any]) -> bytes:
    """Only the keys that were set, since some defaults depend on what was."""
    values = settings.model_dump(by_alias=True, exclude_unset=True, exclude={"folder", "tls"})
    return tomli_w.dumps(config.parse(values, changes).model_dump(by_alias=True, exclude_unset=True)).encode()
