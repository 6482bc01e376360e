"""Dates and times as people write them. Each cell is read by itself, so no row sets the format."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from widemargin.recipe.cells import Place, refuse_cells
from widemargin.runtime.arrays import Floats

Habits = dict[str, Any]
"""A column's "day_first", which is None if nothing depends on it, and its words for "gaps"."""

_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, None)
}
_ISO = r"^\d{4}-\d\d(-\d\d([ T]\d\d[-+:.\dZ]*)?)?$"
_STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>[^:]*?)"
    r"(?:(?:^|t|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:(?P<half>[ap])m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d:?\d\d)?)?$"
)
# With a short year, 1.2.10 is more likely a version.
_YEAR_LAST = r"\d\d?[-/]\d\d?[-/](?:\d\d){1,2}|\d\d\.\d\d\.\d\d|\d\d?[. ] ?\d\d?[. ] ?\d{4}"
_LONGEST, _SAMPLE = 40, 50
_CHOICE = "--day-first or --month-first"


def find_habits(column: pd.Series, day_first: bool | None = None) -> Habits | None:
    """None unless the column holds dates. `day_first` settles what its cells leave open."""
    if types.is_datetime64_any_dtype(column):
        return {"day_first": None, "gaps": []}
    if types.is_numeric_dtype(column):
        return None
    cells = column.dropna().astype("string")
    sample = pa.array(cells.iloc[:: max(1, len(cells) // _SAMPLE)].tolist(), pa.string())
    if _as_iso(sample)(True).null_count == len(sample):
        return None
    cells = cells.drop_duplicates()
    is_word = ~cells.str.contains("[1-9]|^0?0:00").to_numpy(bool)  # such as unknown, or 0000-00-00
    cells, gaps = cells[~is_word], sorted(cells[is_word])
    readings = _readings(cells, None)
    n_dates = max(stamps.count() for stamps in readings.values())
    n_faulty = len(cells) - n_dates  # a few are typing errors, which `as_dates` names
    if n_dates <= len(gaps) or n_faulty > n_dates / 20:
        return None
    return {"day_first": _order(cells, readings, day_first), "gaps": gaps}


def as_dates(
    column: pd.Series, habits: Habits | None = None, place: Place | None = None
) -> pd.Series:
    """Raises for a cell that is no date, or if nothing shows whether the day comes first."""
    if types.is_datetime64_any_dtype(column):
        is_ready = isinstance(column.dtype, pd.DatetimeTZDtype)
        return column if is_ready else column.dt.tz_localize("UTC").dt.as_unit("us")
    habits = habits or {"day_first": None, "gaps": []}
    cells = column.astype("string")
    cells = cells.mask(cells.isin(habits["gaps"]))
    readings = _readings(cells, habits["day_first"])
    order = _order(cells, readings, habits["day_first"])
    wanted = "a date"
    if order is not None:
        wanted += f" with the {'day' if order else 'month'} first. Correct it, or see {_CHOICE}"
    refuse_cells(cells, readings[order].isna().to_numpy(), wanted, place)
    return readings[order]


def as_days(column: pd.Series) -> Floats:
    """Days since 1970, with NaN for a gap."""
    days = (as_dates(column) - _EPOCH) / pd.Timedelta(days=1)
    return days.to_numpy(np.float64, na_value=np.nan)


def _readings(cells: pd.Series, day_first: bool | None) -> dict[bool | None, pd.Series]:
    """The dates under each value of `day_first` that is in question."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = pa.chunked_array(pa.array(distinct)).combine_chunks().cast(pa.string())
    is_other = pc.invert(pc.match_substring_regex(texts, _ISO).fill_null(True))
    others = texts.filter(is_other)
    as_iso = _as_iso(others)

    def parse(order: bool) -> pd.Series:
        iso = pc.replace_with_mask(texts, is_other, as_iso(order)).to_numpy(zero_copy_only=False)
        stamps = pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True, cache=False)
        return pd.Series(stamps.as_unit("us").take(codes), cells.index, name=cells.name)

    if not pc.match_substring_regex(others, f"^(?:[A-Za-z]+\\.?,? )?(?:{_YEAR_LAST})").true_count:
        return {None: parse(True)}
    return {order: parse(order) for order in ([True, False] if day_first is None else [day_first])}


def _order(
    cells: pd.Series, readings: dict[bool | None, pd.Series], day_first: bool | None
) -> bool | None:
    most = max(stamps.count() for stamps in readings.values())
    best = [order for order, stamps in readings.items() if stamps.count() == most]
    if len(best) == 1 or day_first is not None:
        return best[0] if len(best) == 1 else day_first
    differs = (readings[True] != readings[False]) & readings[True].notna()
    unsure = cells[differs.to_numpy()]
    if not len(unsure) or re.match(r"\D*\d+\.", unsure.iloc[0]):  # nobody writes month.day.year
        return True
    raise ValueError(
        f"Column {cells.name!r} holds dates like {unsure.iloc[0]!r}, and none shows whether the "
        f"day or the month comes first. Pass {_CHOICE}."
    )


def _as_iso(texts: pa.Array) -> Callable[[bool], pa.Array]:
    """The texts in ISO form, given whether the day comes first.

    Null for what has not the shape of a date. Whether there is such a day is left open.
    """
    day, hour, rest, half, zone = pc.extract_regex(pc.utf8_lower(texts), _STAMP).flatten()
    day = pc.if_else(pc.and_(pc.equal(day, ""), pc.not_equal(hour, "")), "1970-01-01", day)
    hour = _map(_iso_hour, pc.binary_join_element_wise(hour, half, ""))
    return lambda day_first: pc.binary_join_element_wise(
        _map(partial(_iso_day, day_first=day_first), day), hour, rest, zone, ""
    )


def _map(function: Callable[[str], str | None], texts: pa.Array) -> pa.Array:
    """Days and hours recur far more than whole stamps do, so Python sees few of them."""
    encoded = texts.dictionary_encode()
    results = pa.array(map(function, encoded.dictionary.to_pylist()), pa.string())
    return results.take(encoded.indices)


def _iso_hour(text: str) -> str:
    """From 13 or 1p, to T13."""
    hour = text.rstrip("ap")
    return text and f"T{int(hour) if hour == text else int(hour) % 12 + 12 * ('p' in text):02}"


@lru_cache(2**16)
def _iso_day(text: str, day_first: bool) -> str | None:
    if len(text) > _LONGEST:
        return None
    parts = re.findall(r"[^\W\d]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    numbers = [part for part in parts if part.isdecimal()]
    words = [part for part in parts if not part.isdecimal()]
    if re.fullmatch(r"\d{4}([-/.]\d\d?[-/.]\d\d?|-\d\d)", text):
        year, month, day = [*numbers, "1"][:3]
    elif re.fullmatch(_YEAR_LAST, text):
        day, month, year = numbers if day_first else (numbers[1], numbers[0], numbers[2])
    elif len(words) == 1 and words[0] in _MONTH_OF and len(numbers) in (1, 2):
        if len(numbers) == 1 and len(numbers[0]) != 4:  # Dec-23 may be a day or a month
            return None
        month = _MONTH_OF[words[0]]
        year, day = [*numbers, "1"][:2] if len(numbers[0]) == 4 else numbers[::-1]
    else:
        return None
    century = "" if len(year) != 2 else "20" if year < "69" else "19"
    return f"{century}{year}-{month:0>2}-{day:0>2}" if len(year) in (2, 4) else None
