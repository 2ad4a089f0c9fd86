"""Agrees on which columns are used and how, and turns tables into arrays."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flower_dasa.config.data import DataSettings
from flower_dasa.errors import InputError
from flower_dasa.tally import Reduce, Tally, merge
from flower_dasa.tasks.data.inputs import Column
from flower_dasa.tasks.data.rows import Array, Rows, listed
from flower_dasa.tasks.data.tables import markers, survey
from flower_dasa.tasks.data.tables.survey import MAX_CATEGORIES, MAX_CATEGORY_LENGTH, Kind
from flower_dasa.tasks.data.tables.table import MISSING, NUMBER, Table, folded
from flower_dasa.tasks.data.targets import FEW_CLASSES, Label, as_label

MAX_CLASS_LENGTH = 200
NOT_NUMBERS = " If the column doesn't hold numbers, list it in data.categorical or data.ignore."


@dataclass(frozen=True)
class Choice:
    inputs: tuple[Column, ...]
    targets: list[str]
    named_classes: bool

    def rows(self, table: Table, data: DataSettings, notices: list[str]) -> Rows:
        """The table as arrays, with what the user should know about it added to `notices`."""
        x = matrix(table, self.inputs)
        targets = [table.need(name, "which data.target names") for name in self.targets]
        measured = {column.name: x[:, i] for i, column in enumerate(self.inputs) if not column.categories}
        if self.named_classes:
            y = _class_names(table, targets[0], data.classes or ())
        else:
            advice = ' If the target holds class names, set data.task = "classification".'
            measured |= {name: table.numbers(name, advice) for name in targets}
            y = np.stack([measured[name] for name in targets], 1) if targets[1:] else measured[targets[0]]
        for name, values in measured.items():
            if data.outliers == "refuse" and (row := markers.swamping(values)) is not None:
                raise InputError(
                    f"{table.where(row, name)}: {values[row]:.15g} swamps the column's other values. "
                    f"If it marks a missing value, set data.missing = [{values[row]:.15g}]; "
                    'if it is real, set data.outliers = "keep".'
                )
        rows = Rows(table.name, x, y, table.row_numbers, typed=False)
        if not rows.labelled().any():
            raise InputError(f"{table.name} has no row with a value in the target column, {listed(targets)}")
        notices += table.notices
        for column, values in zip(self.inputs, x.T, strict=True):
            if column.categories:
                fate = "a missing, unrepeated or unknown category, which counts as none"
                notices += _noted(table, column.name, values < 0, fate)
            else:
                notices += _noted(
                    table, column.name, np.isnan(values), "no value; the network's mean stands in"
                )
        notices += _noted(table, ", ".join(targets), ~rows.labelled(), "no target; such rows are left out")
        return rows


def matrix(table: Table, columns: Sequence[Column]) -> Array:
    x = np.empty((len(table), len(columns)))
    for position, column in enumerate(columns):
        name = table.need(column.name, "an input that some agent's file has (see data.columns, data.ignore)")
        if column.categories is None:
            x[:, position] = table.numbers(name, NOT_NUMBERS)
        else:
            words, codes = table.words(name)
            known = {category: code for code, category in enumerate(column.categories)}
            x[:, position] = np.array([*(known.get(_category(word), -1) for word in words), -1])[codes]
    return x


def agree(
    tables: Sequence[Table], agent: int, data: DataSettings, reduce: Reduce, notices: list[str]
) -> Choice:
    """`agent` is the block's first. The lowest agent's table gives the columns their order and spelling."""
    targets = _targets(tables[0], data)
    found = reduce("data.columns", lambda: _survey(tables, agent, targets[0], data))
    for name in {*data.ignore, *data.categorical} - found["named"]:
        tables[0].need(name, f"which data.{'ignore' if name in data.ignore else 'categorical'} names")
    tallies = _in_order(found)
    kinds = {name: _kind(name, tally, data) for name, tally in tallies.items()}
    categories = _categories(tables, [name for name in kinds if kinds[name] is Kind.CATEGORY], reduce)
    for name, values in categories.items():
        if len(values) == 1 and tallies[name].get("repeated") == tallies[name]["rows"] and not data.columns:
            kinds[name] = Kind.CONSTANT
        else:
            notices.append(
                f"Column {name!r} holds categories, whose names the agents share: {listed(values, 4)}."
            )
    inputs = []
    for name, kind in kinds.items():
        if kind in (Kind.NUMBER, Kind.CATEGORY):
            inputs.append(Column(name=name, categories=categories.get(name)))
        elif data.columns:
            raise InputError(
                f"data.columns names {name!r}, which holds {kind.value}: not numbers or categories"
            )
        else:
            keep = " To use it, list the inputs in data.columns." if kind is Kind.INDEX else ""
            notices.append(f"Column {name!r} holds {kind.value}, and is left out.{keep}")
    if not inputs:
        raise InputError(" ".join([f"{tables[0].name} has no column to use as an input.", *notices]))
    return Choice(
        tuple(inputs), targets, len(targets) == 1 and _holds_names(targets[0], found["target"], data)
    )


def _in_order(found: Tally) -> Tally:
    """Each column's tally by its name, with those that the lowest agent lacks at the end."""
    order = found["orders"][min(found["orders"], key=int)]
    names = {key: min(order[key]["name"]) for key in sorted(order, key=lambda key: order[key]["position"])}
    names |= {key: key for key in sorted(found["inputs"].keys() - names.keys())}
    return {name: found["inputs"][key] for key, name in names.items()}


def _kind(name: str, tally: Tally, data: DataSettings) -> Kind:
    if folded(name) in map(folded, data.categorical):
        return Kind.CATEGORY
    kind = survey.judge(name, tally)
    return Kind.NUMBER if kind is Kind.INDEX and data.columns else kind


def _targets(table: Table, data: DataSettings) -> list[str]:
    if data.target is not None:
        return [data.target] if isinstance(data.target, str) else data.target
    if usual := [name for name in ("label", "target") if table.match(name)]:
        return usual[:1]
    raise InputError(
        f"data.target should name the column to predict. {table.name} has {listed(list(table.cells), 30)}."
    )


def candidates(table: Table, data: DataSettings) -> list[str]:
    """The columns that the run file allows as inputs."""
    targets = [table.need(name, "which data.target names") for name in _targets(table, data)]
    unwanted = {*map(table.match, data.ignore)}
    if not data.columns:
        return [name for name in table.cells if name not in unwanted and name not in targets]
    names = [table.need(name, "which data.columns names") for name in data.columns]
    if not data.horizon and (both := [name for name in names if name in targets]):
        raise InputError(f"{both[0]!r} is the target, and can be in data.columns only with a data.horizon")
    return [name for name in names if name not in unwanted]


def _survey(tables: Sequence[Table], agent: int, target: str, data: DataSettings) -> Tally:
    total: Tally = {}
    for table in tables:
        names = candidates(table, data)
        # Names are compared in any letter case, unless that would make two columns one.
        alike = Counter(map(folded, names))
        keys = {name if alike[folded(name)] > 1 else folded(name): name for name in names}
        tally = {
            "inputs": {key: survey.count(table, name) for key, name in keys.items()},
            "target": survey.count(table, table.need(target, "which data.target names")),
            "named": set(filter(table.match, [*data.ignore, *data.categorical])),
        }
        if not total:
            order = {key: {"position": i, "name": {name}} for i, (key, name) in enumerate(keys.items())}
            tally["orders"] = {str(agent): order}
        total = merge(total, tally)
    return total


def _holds_names(name: str, tally: Tally, data: DataSettings) -> bool:
    if any(map(_lost_as_number, data.classes or ())):
        return True
    if not tally["words"] or data.task == "regression":
        return False
    if data.task == "classification" or data.classes:
        return True
    if survey.judge(name, tally) in (Kind.NUMBER, Kind.INDEX):
        return False
    if tally["words"] - 2 * tally["repeated"] > FEW_CLASSES:
        raise InputError(
            f"the target {name!r} holds text that seldom repeats. If those are classes, set "
            'data.task = "classification".'
        )
    return True


def _lost_as_number(name: Label) -> bool:
    """Whether a class, such as 01 or NA, loses its name if its column is read as numbers."""
    text = str(name)
    return text != str(as_label(float(text))) if re.match(NUMBER, text) else text in MISSING


def _categories(tables: Sequence[Table], names: list[str], reduce: Reduce) -> dict[str, tuple[str, ...]]:
    def repeated(table: Table, name: str) -> set[str]:
        """A value that only one row has could identify that row, and stays on the device."""
        words, codes = table.words(table.need(name, "which other agents have (see data.ignore)"))
        counts: Counter[str] = Counter()
        for word, times in zip(words, np.bincount(codes[codes >= 0]), strict=True):
            counts[_category(word)] += times
        found = {word for word, times in counts.items() if times > 1 and len(word) <= MAX_CATEGORY_LENGTH}
        if len(found) > MAX_CATEGORIES:
            raise InputError(f"{table.name}, column {name!r} has over {MAX_CATEGORIES} categories, the limit")
        return found

    found = reduce(
        "data.categories",
        lambda: {name: set().union(*(repeated(table, name) for table in tables)) for name in names},
    )
    for name in names:
        if not 0 < len(found[name]) <= MAX_CATEGORIES:
            raise InputError(
                f"column {name!r} has {len(found[name])} categories that repeat, where 1 to {MAX_CATEGORIES} "
                "can be used: list it in data.ignore"
            )
    return {name: tuple(sorted(found[name])) for name in names}


def _category(word: str) -> str:
    return re.sub(r"\.0*$", "", folded(word))


def _class_names(table: Table, column: str, classes: Sequence[Label]) -> Array:
    words, codes = table.words(column, classes)
    for code, word in enumerate(words):
        if len(word) > MAX_CLASS_LENGTH:
            row = int((codes == code).argmax())
            raise InputError(
                f"{table.where(row, column)}: a class name has at most {MAX_CLASS_LENGTH} characters"
            )
    return np.array([*(unicodedata.normalize("NFC", word) for word in words), ""])[codes]


def _noted(table: Table, column: str, rows: Array, what: str) -> list[str]:
    if not rows.any():
        return []
    more = f" (and {rows.sum() - 1:,} more)" if rows.sum() > 1 else ""
    return [f"{table.where(int(rows.argmax()), column)}{more}: {what}."]
