"""The output folder."""

import json
import math
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flower_dasa import files
from flower_dasa.config import Settings, override, to_toml
from flower_dasa.errors import InputError, RunError
from flower_dasa.export import names

if TYPE_CHECKING:
    from flower_dasa.topology import Topology

VERSION = 1
SUMMARY, METRICS, RESOLVED, GRAPH = "summary.json", "metrics.jsonl", "resolved.toml", "graph.json"
MODEL = names.MODEL
REPLACED = "replaced-run"
RESULTS = (SUMMARY, METRICS, RESOLVED, GRAPH, names.INFERENCE, MODEL, f"{names.SPARSE}*", f"{names.ONNX}*")


def results(out: Path) -> list[Path]:
    return [path for pattern in RESULTS for path in out.glob(pattern)]


def prepare(out: Path, resume: bool, overwrite: bool) -> None:
    """Makes sure that `out` can be written, and that no result in it will be lost unasked."""
    if resume and overwrite:
        raise InputError("choose one of --resume and --overwrite")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the output folder {out}: {error.strerror}") from error
    earlier = [*results(out), *out.glob("checkpoints/agent-*.dasa")]
    resumable = (out / RESOLVED).exists() or (out / "checkpoints").is_dir()
    if overwrite:
        # Set aside until the new run has finished, since it may yet turn out to have a mistake in it.
        for path in earlier:
            (aside := out / REPLACED / path.relative_to(out)).parent.mkdir(parents=True, exist_ok=True)
            path.replace(aside)
    elif earlier and not (resume and resumable):
        raise InputError(
            f"{out} already holds a run ({earlier[0].name}): use --resume to continue it, "
            "--overwrite to replace it, or another --out"
        )


def begin(out: Path, settings: Settings, topology: "Topology", metrics: list[dict[str, Any]]) -> None:
    resolved = override(settings, {"network.agents": topology.size, "folder": str(settings.home)})
    files.write(out / RESOLVED, to_toml(resolved).encode())
    period = [list(zip(*(part.tolist() for part in edges), strict=True)) for edges in topology.period]
    graph = {"version": VERSION, "agents": topology.size, "name": topology.name, "rho": topology.rho}
    files.write(out / GRAPH, json.dumps(graph | {"period": period}).encode())
    files.write(out / METRICS, "".join(to_json(line) + "\n" for line in metrics).encode())


def append_metrics(out: Path, line: dict[str, Any]) -> None:
    try:
        with (out / METRICS).open("a") as file:
            file.write(to_json(line) + "\n")
    except OSError as error:
        raise RunError(f"cannot write {out / METRICS}: {error.strerror}") from error


def write_summary(out: Path, summary: dict[str, Any]) -> None:
    """Written last: a folder that has one holds a whole result."""
    files.write(out / SUMMARY, (to_json(summary, indent=2) + "\n").encode())
    shutil.rmtree(out / REPLACED, ignore_errors=True)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a number that is not finite is null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(finite, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(value), indent=indent)
