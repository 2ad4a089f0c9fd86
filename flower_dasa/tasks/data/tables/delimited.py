"""CSV and TSV files. Python's csv finds their layout in the first rows, and pyarrow reads them."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from flower_dasa.config.data import Reading
from flower_dasa.errors import InputError
from flower_dasa.tasks.data.rows import Index, listed
from flower_dasa.tasks.data.tables.table import NUMBER, PADDING, Table, named

HEAD_CHARACTERS = 2**22
HEAD_ROWS = 30
MAX_COLUMNS = 100_000
TOTALS = r"(?i)(grand )?(total|totals|sum|average):?"
SKIP = "If there are rows above the column names, set data.skip-rows to their number."


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    rows: list[list[str]]
    """The first few."""

    start: int
    """The characters before the first row of data."""

    above: int
    """The rows before it."""

    @property
    def width(self) -> int:
        counts = Counter(map(len, self.rows))
        return max([len(self.names), *counts], key=counts.__getitem__)


def read(path: Path, reading: Reading, limit: int | None, whole: bool) -> Table:
    """The table's first `limit` rows: whatever a logger has appended since is not looked at.

    Unless the file is taken to be `whole`, a last line that looks half written is left out.
    """
    text = _text(path, reading.encoding)
    layout = _layout(path, text[:HEAD_CHARACTERS], reading)
    names = _names(path, layout, quoted=text[layout.start :][:1] == '"' and text.startswith('"'))
    body = text[layout.start :].encode()
    del text
    notices = []
    if not whole and (cut := _half_line(body, layout.delimiter, names)) is not None:
        body = body[:cut]
        notices.append(f"{path} ends in half a line, which is left out.")
    if not body.strip():
        raise InputError(f"{path} has column names but no rows")
    columns, numbers, ragged = _parse(path, body, layout)

    filled = np.flatnonzero(np.any([pc.not_equal(cells, "").to_numpy() for cells in columns], axis=0))[:limit]
    end = numbers[filled[-1]] if len(filled) == limit else np.inf
    for row in ragged:
        if row.number < end and row.text.strip(PADDING + layout.delimiter):
            raise InputError(
                f"{path}, row {row.number + layout.above} has {row.actual_columns} fields where the "
                f"others have {len(names)}"
            )
    if len(filled) < len(numbers):
        columns = [cells.take(filled) for cells in columns]
    for position, name in enumerate(names):
        if name or not pc.any(pc.not_equal(columns[position], "")).as_py():
            continue
        if position or not all(names[1:2]):
            raise InputError(
                f"{path}, row {layout.above}: column {position + 1} has values but no name. {SKIP}"
            )
        notices.append("The first column has no name, so it is taken for row names and left out.")
    kept = [cells for name, cells in zip(names, columns, strict=True) if name]
    cells = named(str(path), list(filter(None, names)), kept)
    table = Table(str(path), cells, numbers[filled] + layout.above, reading, notices)
    _check_last_row(table, columns)
    return table


def _text(path: Path, encoding: str) -> str:
    try:
        # An incremental decoder holds back a character that a logger has only half written.
        return codecs.getincrementaldecoder(encoding)().decode(path.read_bytes()).removeprefix("\ufeff")
    except (UnicodeError, LookupError, TypeError) as error:
        raise InputError(
            f"cannot read {path} as {encoding} text ({error}). Save it as UTF-8 CSV, or set data.encoding."
        ) from error


def _layout(path: Path, head: str, reading: Reading) -> Layout:
    def under(delimiter: str) -> Layout:
        lines = io.StringIO(head, newline="")
        above = len(list(islice(lines, reading.skip_rows)))
        records = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
        names = reading.header or []
        while not "".join(names).strip(PADDING):
            if (record := next(records, None)) is None:
                raise InputError(f"{path} is empty")
            names, above = record, above + 1
        start = lines.tell()
        rows = [row for row in islice(records, HEAD_ROWS) if "".join(row).strip(PADDING)]
        return Layout(delimiter, [name.strip(PADDING) for name in names], rows, start, above)

    def fit(layout: Layout) -> tuple[bool, int, int]:
        regular = sum(len(row) == layout.width for row in layout.rows)
        return layout.width > 1 and len(layout.names) > 1, regular * (layout.width > 1), len(layout.names)

    try:
        # A power cut leaves NULs, which Python 3.10's csv refuses.
        head = head.replace("\0", " ")
        return max(map(under, reading.delimiter or ",;\t|"), key=fit)
    except csv.Error as error:
        raise InputError(f"cannot read {path} as a table: {error}. Is a quote left open?") from error


def _names(path: Path, layout: Layout, quoted: bool) -> list[str]:
    """A name for every field, "" where it has none."""
    names, width = layout.names, layout.width
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}")
    if layout.above and sum(bool(re.match(NUMBER, name)) for name in names) * 2 > len(names):
        counted = [name for name in names if name.isdigit()]
        if len(counted) < len(names) - 2 or (np.diff(list(map(int, counted))) <= 0).any() or len(counted) < 2:
            raise InputError(
                f"{path}, row {layout.above} holds numbers where the column names "
                "belong. If the file has no names, list them in data.header."
            )
    rows = [row for row in layout.rows if len(row) == width]
    if not any(names[width:]) and not any(cell.strip() for row in rows for cell in row[len(names) :]):
        return (names + [""] * width)[:width]
    first = [row[0] for row in rows]
    # R names every column but the first, its row names, which it quotes or counts from 1.
    counting = first == [str(number + 1) for number in range(len(first))]
    if width == len(names) + 1 and len(set(first)) == len(first) and (quoted or counting):
        return ["", *names]
    raise InputError(
        f"{path}, row {layout.above} names {len(names)} columns ({listed(names, 4)}), but the rows "
        f"below have {width} fields. {SKIP}"
    )


def _half_line(body: bytes, delimiter: str, names: list[str]) -> int | None:
    """Where an unfinished last line begins: one with no line end, and fields missing."""
    start = max(body.rfind(b"\n"), body.rfind(b"\r")) + 1
    last = body[start:].decode().strip(" \0")
    if not last:
        return start if b"\0" in body[start:] else None
    if body.count(b'"', 0, start) % 2:
        return None
    fields = re.sub(r'"[^"]*"', "quoted", last).split(delimiter)
    whole = len(fields) >= len(names) and (fields[-1] or not names[-1]) and not fields[-1].startswith('"')
    return None if whole else start


def _parse(
    path: Path, body: bytes, layout: Layout
) -> tuple[list[pa.ChunkedArray], Index, list[arrow_csv.InvalidRow]]:
    """The columns as trimmed text, each row's number from 1, and the rows of another width."""
    delimiter, width = layout.delimiter, layout.width
    ragged: list[arrow_csv.InvalidRow] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    keys = [str(position) for position in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=HEAD_CHARACTERS),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path} as a table: {error}. Is a quote left open?") from error
    numbers = np.delete(np.arange(len(table) + len(ragged)), [row.number - 1 for row in ragged]) + 1
    if len(table) and (last := table.column(width - 1)[-1].as_py()).endswith("\n") and delimiter in last:
        raise InputError(f"{path}, row {numbers[-1] + layout.above}: a quote is never closed")
    # A quote after a space is text to pyarrow, and so is trimmed with the space.
    return [pc.utf8_trim(table.column(key), PADDING + '"') for key in keys], numbers, ragged


def _check_last_row(table: Table, columns: list[pa.ChunkedArray]) -> None:
    if not len(table):
        raise InputError(f"{table.name} has column names but no rows")
    cells = next(cells for cells in columns if cells[-1].as_py())
    label = cells[-1].as_py()
    if re.fullmatch(TOTALS, label) and len(table) > 2 and pc.sum(pc.equal(cells, label)).as_py() == 1:
        raise InputError(
            f"{table.name}, row {table.row_numbers[-1]} ({label!r}) sums up the others: remove it"
        )
