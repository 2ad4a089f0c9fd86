"""The strategy's output folder, written from what an agent sends back."""

import re
import shutil
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, MetricRecord

from flower_dasa import files
from flower_dasa.config import Settings, to_toml
from flower_dasa.errors import RunError
from flower_dasa.runtime import output

MAX_FILES = 16
MAX_BYTES = 8 * 2**30


def begin(out: Path, settings: Settings) -> None:
    """Marks the folder as a run's, so that it can be resumed and is not written over."""
    if not (out / output.RESOLVED).exists():
        files.write(out / output.RESOLVED, to_toml(settings).encode())


def write_metrics(out: Path, lines: list[dict[str, Any]]) -> None:
    files.write(out / output.METRICS, "".join(output.to_json(line) + "\n" for line in lines).encode())


def save(out: Path, sent: ArrayRecord) -> None:
    """A node chose the names, so only those of an output folder are taken."""
    for name in sent:
        if not re.fullmatch(r"[\w.]{1,64}", name) or not any(
            fnmatchcase(name, known) for known in output.RESULTS
        ):
            raise RunError(f"a node sent a file named {name[:80]!r}, which is no part of a result")
    if len(sent) > MAX_FILES or sum(len(array.data) for array in sent.values()) > MAX_BYTES:
        raise RunError(f"a node sent a result of over {MAX_FILES} files or {MAX_BYTES // 2**30} GiB")
    if missing := {output.MODEL, output.SUMMARY} - sent.keys():
        raise RunError(f"the result that a node sent has no {min(missing)}")
    for name in sorted(sent, key=lambda name: name == output.SUMMARY):
        files.write(out / name, sent[name].data)
    shutil.rmtree(out / output.REPLACED, ignore_errors=True)


def numbers(summary: Mapping[str, Any]) -> MetricRecord:
    kept = {
        name: value for name, value in summary.items() if type(value) in (int, float) and name != "version"
    }
    return MetricRecord(kept)
