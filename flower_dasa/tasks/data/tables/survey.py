"""What each column holds, judged from counts over the whole network. No value is sent."""

import re
from enum import Enum

import numpy as np
import pyarrow.compute as pc

from flower_dasa.tally import Tally
from flower_dasa.tasks.data.rows import Array
from flower_dasa.tasks.data.tables.table import Table, folded

MAX_CATEGORIES = 256
MAX_CATEGORY_LENGTH = 64
COUNTER_ROWS = 20

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|(nov|dec)(ember)?)"
)
DATE = (
    r"(?i)^([a-z]{3,9},? )?(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}-\d\d$|\d{8}[t_ ]\d|\d{1,2}:\d\d"
    rf"|\d{{1,2}}[ -]{_MONTH}(\PL|$)|{_MONTH}[ -]+\d)"
)
DRESSED_NUMBER = r"^[-+−(<>~]?[$€£¥]?\pZ?-?\p{Nd}[\p{Nd}.,．'\pZ]*([eE][-+]?\d+)?[^\d\s]{0,7}$"
ORDINAL = r"^\d+(st|nd|rd|th)$"
INDEX_NAME = (
    r"(.*[ _.-])?(id|date|datetime|timestamp)|(date|time|timestamp)[ _]?(ms|s|utc|stamp|time|\(.*\))?"
    r"|index|idx|epoch|#|row([ _.]?(names?|number|num|no|id))?"
    r"|unix.*|.*_at|unnamed: \d+|__index_level_\d+__"
)


class Kind(Enum):
    NUMBER = "numbers"
    CATEGORY = "categories"
    EMPTY = "no values"
    CONSTANT = "the same text in every row"
    DATE = "dates or times"
    INDEX = "what look like row numbers, ids or timestamps"
    TEXT = "free text or ids"


def count(table: Table, column: str) -> Tally:
    values, is_word = table.parse(column)
    numbers = values[~np.isnan(values)]
    tally = {"rows": len(table), "numbers": len(numbers), "words": int(is_word.sum())}
    if len(numbers) >= COUNTER_ROWS:
        tally["counters" if _is_counter(numbers) else "readings"] = 1
    if tally["words"]:
        words = table.text(column).filter(is_word)
        dates, dressed, ordinals = (
            pc.sum(pc.match_substring_regex(words, pattern)).as_py()
            for pattern in (DATE, DRESSED_NUMBER, ORDINAL)
        )
        counts = pc.value_counts(words).field("counts").to_numpy()
        repeats = counts[counts > 1]
        tally |= {"dates": dates, "dressed": dressed - ordinals, "repeated": int(repeats.sum())}
        tally["varied"] = int(len(repeats) > MAX_CATEGORIES)
        tally["long"] = int(pc.max(pc.utf8_length(words)).as_py() > MAX_CATEGORY_LENGTH)
    return tally


def _is_counter(numbers: Array) -> bool:
    """Row numbers, in order or shuffled; Unix time; or dates like 20240131."""
    low, high = numbers.min(), numbers.max()
    if not np.isfinite(high - low):
        return False
    steps = np.diff(numbers)
    if low >= 1e9 and (steps >= 0).all():
        return True
    if (numbers % 1).any():
        return False
    if low >= 19000101 and high <= 21001231:
        return bool(((numbers % 100 <= 31) & (numbers % 10_000 <= 1231)).all())
    # Rising is not enough: a table may be sorted by a real measurement.
    with_gaps = (steps > 0).all() and np.median(steps) == 1
    return bool(with_gaps or high - low + 1 == len(numbers) == len(np.unique(numbers)))


def judge(name: str, tally: Tally) -> Kind:
    filled = tally["numbers"] + tally["words"]
    if not filled:
        return Kind.EMPTY
    if tally.get("dates", 0) * 2 > filled:
        return Kind.DATE
    # A few words among numbers are mistakes, which reading the column as numbers will name.
    if tally["numbers"] * 10 >= filled or tally["dressed"] * 2 > filled:
        counter = "counters" in tally and "readings" not in tally
        return Kind.INDEX if counter or re.fullmatch(INDEX_NAME, folded(name)) else Kind.NUMBER
    repeats = tally["repeated"] * 2 >= filled
    return Kind.CATEGORY if repeats and not (tally["varied"] or tally["long"]) else Kind.TEXT
