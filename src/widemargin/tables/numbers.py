"""Numbers and gaps as people write them."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARKS = ".,"
TEXT_GAPS = frozenset(
    {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV"}
)
# Among words these may well be categories, but not among numbers.
NUMBER_GAPS = TEXT_GAPS | {"", "?", "-", "--", "–", "—", ".", "..", "-nan", "NAN", "Null", "N/a"}
NONES = frozenset({"None", "none", "NONE"})  # these could also mean 0
NUMBER_GAPS |= NONES | {"na", "n.a.", "N.A.", "missing", "Missing", "MISSING"}

_SPACES = " \xa0\u202f"
_CURRENCIES = "$€£¥₹"
_UNITS = _CURRENCIES + "%"
UNIT = (
    rf"([{_UNITS}]|USD|EUR|GBP|CHF|[kcmµn]?m[2²3³]?|[kmµ]?g|[md]?[lL]|m?s|min|h|hrs?|lbs?|oz|ft|in|mi"
    r"|mph|°[CF]?|[kM]?(Wh?|Hz|Pa)|[kMG]B|m?mol|ppm|k?cal|pcs|(day|month|year)s?)(/\S{1,4})?"
)


def _pattern(mark: str) -> str:
    other, mark = re.escape(MARKS.replace(mark, "")), re.escape(mark)
    thousands = rf"[1-9]\d{{0,2}}(?:[{other}'’{_SPACES}]\d{{3}})+"
    whole = rf"\d+|{thousands}|[1-9]\d?(?:{other}\d\d)+{other}\d{{3}}"  # or lakhs
    digits = rf"(?:(?:{whole})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    currency = f"[{_CURRENCIES}][{_SPACES}]?"
    amount = rf"(?:{currency}{digits}|{digits}(?:[{_SPACES}]?[{_UNITS}])?)"
    negative = rf"\({amount}\)|{amount}-|{currency}(?:-{digits}|\({digits}\))"
    return rf"^(?:[-+−]?{amount}|{negative})$"


_PATTERNS = {mark: _pattern(mark) for mark in MARKS}
# The start adds nothing but speed, for the commonest words and numbers.
_ANY_NUMBER = re.compile(rf"(?![A-Za-z])(?:-?[0-9]++[.,]?+[0-9]*+$|{'|'.join(_PATTERNS.values())})")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(text: str) -> bool:
    return bool(_ANY_NUMBER.match(text))


def count_numbers(texts: Iterable[str]) -> int:
    return len(list(filter(_ANY_NUMBER.match, texts)))


def is_ambiguous(text: str) -> bool:
    """Whether the mark in this plain number could set off either decimals or thousands."""
    return bool(_AMBIGUOUS.fullmatch(text))


def parse(texts: pa.Array, mark: str) -> np.ndarray:
    """The numbers under this decimal mark, with NaN for each text that is none."""
    numbers = np.full(len(texts), np.nan)
    candidates = texts.cast(pa.string())
    is_valid = pc.match_substring_regex(candidates, _PATTERNS[mark])
    valid = candidates.filter(is_valid)
    plain = pc.replace_substring_regex(valid, "[(−]", "-")
    plain = pc.replace_substring_regex(plain, rf"[^-+\deE{mark}]", "")
    plain = pc.replace_substring_regex(plain, r"^(.*)-$", r"-\1")
    # Moving the point rounds once, where dividing by 100 would round twice.
    is_percent = pc.match_substring(valid, "%")
    has_exponent = pc.match_substring_regex(plain, "[eE]")
    shifted = pc.binary_join_element_wise(plain, "e-2", "")
    plain = pc.if_else(pc.and_not(is_percent, has_exponent), shifted, plain)
    values = pc.cast(pc.replace_substring(plain, mark, "."), pa.float64()).to_numpy()
    numbers[flags(is_valid)] = values / np.where(flags(pc.and_(is_percent, has_exponent)), 100, 1)
    return numbers


def units(texts: pa.Array) -> pa.Array:
    """The currency or percent sign in each text, or an empty text."""
    return pc.replace_substring_regex(texts, f"[^{_UNITS}]+", "")


def flags(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)
