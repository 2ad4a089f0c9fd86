"""A table's cells, read as numbers or as text."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flower_dasa.config.data import Reading
from flower_dasa.errors import InputError
from flower_dasa.tasks.data.rows import LARGEST, Array, Index, listed

PADDING = " \t\r\n\0\u00a0\u3000\ufeff"
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "?", "#N/A")
NUMBER = r"(?i)^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"


def folded(text: str) -> str:
    """The form in which names are compared."""
    return unicodedata.normalize("NFKC", text).strip(PADDING).casefold()


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    cells: dict[str, pa.ChunkedArray]
    row_numbers: Index
    """As a spreadsheet shows them."""

    reading: Reading
    notices: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def where(self, row: int, column: str) -> str:
        return f"{self.name}, row {self.row_numbers[row]}, column {column!r}"

    def match(self, name: str) -> str | None:
        """The column called `name`, in another letter case if need be."""
        if name in self.cells:
            return name
        alike = [column for column in self.cells if folded(column) == folded(name)]
        return alike[0] if len(alike) == 1 else None

    def need(self, name: str, why: str) -> str:
        if (column := self.match(name)) is None:
            close = difflib.get_close_matches(name, self.cells, n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise InputError(
                f"{self.name} has no column {name!r}, {why}. {hint}"
                f"Its columns are {listed(list(self.cells), 30)}."
            )
        return column

    def text(self, column: str, meant: Collection[object] = ()) -> pa.ChunkedArray:
        """Null where a value is missing. The usual words for that are values if they are among `meant`."""
        cells = self.cells[column].cast(pa.string())
        markers = [marker if isinstance(marker, str) else f"{marker:.15g}" for marker in self.reading.missing]
        markers += [word for word in MISSING if word not in meant]
        return pc.if_else(pc.is_in(cells, pa.array(markers, pa.string())), None, cells)

    def parse(self, column: str) -> tuple[Array, Array]:
        """The numbers, with NaN where there is none; and which of those cells hold something else."""
        cells = self.cells[column]
        is_word = np.zeros(len(self), bool)
        if pa.types.is_string(cells.type):
            text = cells = self.text(column)
            if self.reading.decimal == ",":
                cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
            try:
                cells = cells.cast(pa.float64())
            except pa.ArrowInvalid:
                cells = pc.replace_substring(cells, "−", "-")
                cells = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, None)
                is_word = pc.and_(cells.is_null(), text.is_valid()).to_numpy()
        values = cells.cast(pa.float64(), safe=False).to_numpy()
        markers = [float(marker) for marker in self.reading.missing if re.match(NUMBER, str(marker))]
        if pa.types.is_floating(cells.type):
            # A float32 column holds its markers rounded.
            markers = pa.array(markers, pa.float64()).cast(cells.type).cast(pa.float64()).to_pylist()
        return np.where(np.isin(values, markers), np.nan, values), is_word

    def numbers(self, column: str, otherwise: str = "") -> Array:
        """NaN where a value is missing. `otherwise` is advice for a column that shouldn't hold numbers."""
        values, is_word = self.parse(column)
        unfit = np.flatnonzero(is_word | (np.abs(values) > LARGEST))
        if not len(unfit):
            return values
        cell = str(self.cells[column][unfit[0]].as_py())
        if re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", cell) and self.reading.decimal == ".":
            advice = 'If that is a decimal comma, set data.decimal = ","; if it marks thousands, remove it.'
        else:
            advice = f"Correct it, or list it in data.missing.{otherwise}"
        raise InputError(
            f"{self.where(unfit[0], column)}: {cell!r:.60} is not a plain, finite number. {advice}"
        )

    def words(self, column: str, meant: Collection[object] = ()) -> tuple[list[str], Index]:
        """The distinct texts, and each row's position among them, or −1 where it has none."""
        coded = self.text(column, meant).combine_chunks().dictionary_encode()
        return coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy().astype(np.int64)


def release() -> None:
    """Arrow would keep the memory of the tables that are gone, for the rest of the run."""
    pa.default_memory_pool().release_unused()


def named(name: str, names: Sequence[str], columns: Sequence[Any]) -> dict[str, Any]:
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise InputError(f"{name} has more than one column called {listed(repeated)}")
    return dict(zip(names, columns, strict=True))


def from_arrow(name: str, table: pa.Table, reading: Reading) -> Table:
    """Numbers stay numbers, and every other scalar is read as its text would be."""
    cells, notices = {}, []
    names = [column.strip(PADDING) for column in table.column_names]
    for column, values in named(name, names, table.columns).items():
        kind = values.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            cells[column] = values
        elif pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType):
            notices.append(f"Column {column!r} of {name} holds {kind}, and is left out.")
        else:
            cells[column] = pc.utf8_trim(values.cast(pa.string()), PADDING)
    return Table(name, cells, np.arange(1, len(table) + 1), reading, notices)


def from_parquet(path: Path, reading: Reading, limit: int | None) -> Table:
    from pyarrow import parquet

    try:
        return from_arrow(str(path), parquet.ParquetFile(path).read().slice(0, limit), reading)
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from error


def from_object(name: str, value: Any, reading: Reading, limit: int | None = None) -> Table:
    """From an Arrow table, a data frame, a dict of columns, or rows that are dicts."""
    if isinstance(value, Mapping) and not any(np.ndim(cell) for cell in value.values()):
        value = [value]
    if isinstance(value, list | tuple):
        keys = dict.fromkeys(key for row in value for key in row)
        if absent := [(i, key) for i, row in enumerate(value, 1) for key in keys if key not in row]:
            raise InputError(
                f"{name}, row {absent[0][0]} has no {absent[0][1]!r}; None marks a missing value"
            )
        value = {key: [row[key] for row in value] for key in keys}
    try:
        if not isinstance(value, pa.Table):
            names = value if isinstance(value, Mapping) else value.columns
            value = pa.table({str(key): _column(value[key]) for key in names})
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"cannot read {name} as a table: {error}") from error
    return from_arrow(name, value.slice(0, limit), reading)


def _column(cells: Any) -> pa.Array:
    if isinstance(cells, list | tuple) and any(isinstance(cell, str) for cell in cells):
        return pa.array([None if cell is None else str(cell) for cell in cells])
    return pa.array(cells, from_pandas=True)
