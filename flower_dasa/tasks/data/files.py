"""Which reader a file is for."""

from pathlib import Path
from typing import TYPE_CHECKING

from flower_dasa.config.data import Reading
from flower_dasa.errors import InputError
from flower_dasa.tasks.data import libsvm

if TYPE_CHECKING:
    from flower_dasa.tasks.data.tables.table import Table

SUFFIXES = {".npz": "npz", ".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".pq": "parquet"}
UNREAD = {
    ".xls",
    ".xlsx",
    ".ods",
    ".npy",
    ".pt",
    ".pkl",
    ".json",
    ".jsonl",
    ".h5",
    ".zip",
    ".gz",
    ".bz2",
    ".xz",
}


def format_of(path: Path, reading: Reading) -> str:
    suffix = path.suffix.lower()
    if reading.format != "auto":
        return reading.format
    if suffix in UNREAD:
        raise InputError(
            f"{path}: {suffix} files are not read. Unpack or save it as CSV, Parquet, LIBSVM or .npz."
        )
    return SUFFIXES.get(suffix) or ("libsvm" if libsvm.resembles(path) else "csv")


def table(path: Path, reading: Reading, limit: int | None = None, whole: bool = False) -> "Table":
    from flower_dasa.tasks.data.tables import delimited, table

    if format_of(path, reading) == "parquet":
        return table.from_parquet(path, reading, limit)
    return delimited.read(path, reading, limit, whole)


def is_table(value: object) -> bool:
    """Whether `value` is a data frame or an Arrow table, told without importing their libraries."""
    return hasattr(value, "columns") and hasattr(value, "shape")
