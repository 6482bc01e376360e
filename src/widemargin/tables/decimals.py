"""Compiled reading of a decimal number from bytes."""

from fractions import Fraction
from typing import Any

import numpy as np
from numba.extending import intrinsic

from widemargin.runtime.jit import borrowing_helper
from widemargin.tables.scanning import byte_at, lowest_bit, word_at

PLUS, MINUS, POINT, ZERO, _E = b"+-.0e"
NO_NUMBER = 255
_EXACT_DIGITS, _EXACT_POWER = 15, 22
FULL = 10**17  # a mantissa from here on may have lost its last digits
_ONES = 0x0101010101010101

# Each power of ten from -_REACH to _REACH as the sum of two floats.
_REACH = 40
_FRACTIONS = [Fraction(10) ** power for power in range(-_REACH, _REACH + 1)]
_POWERS = np.array(_FRACTIONS, float)
_POWER_RESTS = np.array([power - Fraction(float(power)) for power in _FRACTIONS], float)


@borrowing_helper
def digits(text: np.ndarray, at: int, value: int) -> tuple[int, int, int]:
    """Where the digits at `at` end, `value` with them appended, and how many did not fit in it."""
    n_dropped = 0
    while (byte_at(text, at) >= ZERO) & (byte_at(text, at) <= ZERO + 9):
        if value < FULL:
            value = 10 * value + (byte_at(text, at) - ZERO)
        else:
            n_dropped += 1
        at += 1
    return at, value, n_dropped


@borrowing_helper
def is_sign(byte: int) -> bool:
    return (byte == MINUS) | (byte == PLUS)


@intrinsic
def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda _, builder, __, values: builder.fma(*values)


@borrowing_helper
def rounded(mantissa: int, power: int) -> float:
    """mantissa × 10^power, correctly rounded, or infinity if that takes more than this."""
    index = np.uint64(_REACH + min(max(power, -_REACH), _REACH))
    # The product to about 100 bits settles the rounding, unless it is next to a tie.
    high, scale = float(mantissa), _POWERS[index]
    product = high * scale
    small_terms = high * _POWER_RESTS[index] + (mantissa - int(high)) * scale
    rest = _fma(high, scale, -product) + small_terms
    doubt = scale if mantissa >= FULL else product * 2.0**-90
    is_settled = product + (rest - doubt) == product + (rest + doubt)
    return product + rest if is_settled & (abs(power) <= _REACH) else np.inf


@borrowing_helper
def eight_digits(word: int, size: int) -> tuple[int, int, int]:
    """The digits in a word's first `size` bytes, their decimal mark, and how many follow that.

    The mark is 0 if there is none, and NO_NUMBER if there is anything else. Nothing here branches.
    """
    word = (word ^ ZERO * _ONES) << (-8 * size & 63) if size > 0 else 0  # zeros go before it
    over_nine = ((word & 15 * _ONES) + 6 * _ONES | word) & ~(15 * _ONES)
    has_mark = over_nine != 0
    before = (over_nine >> 4) - has_mark
    n_before = (lowest_bit(over_nine) >> 3) & 7
    mark = (word >> 8 * n_before) & 255 ^ ZERO
    is_mark = (over_nine & (over_nine - 1) == 0) & (mark | 2 == POINT)  # or a comma
    word = word & ~(before << 8 | 255 * has_mark) | (word & before) << 8  # closes the mark's gap
    pairs = (10 * word + (word >> 8)) & 0x00FF00FF00FF00FF
    fours = (100 * pairs + (pairs >> 16)) & 0x0000FFFF0000FFFF
    value = 10_000 * (fours & 0xFFFF) + (fours >> 32)
    return value, (mark if is_mark else NO_NUMBER) * has_mark, (7 - n_before) * has_mark


@borrowing_helper
def number(text: np.ndarray, start: int, other_mark: int) -> tuple[int, int, float]:
    """Where the whole part ends, where the number ends, and its value.

    A number that cannot be rounded here, as one next to a tie, is left open for the caller, as
    infinity. What is no number is NaN.
    """
    first = start + is_sign(byte_at(text, start))
    point, mantissa, power = digits(text, first, 0)
    at, n_digits = point, point - first
    if (byte_at(text, point) == POINT) | (byte_at(text, point) == other_mark):
        at += 1
        while mantissa < FULL // 10**7:  # then there is room for eight more
            part, other, _ = eight_digits(word_at(text, at), 8)
            if other:
                break
            at, mantissa = at + 8, mantissa * 10**8 + part
        at, mantissa, n_dropped = digits(text, at, mantissa)
        n_digits += at - point - 1
        power -= at - point - 1 - n_dropped
    if byte_at(text, at) | 32 == _E:
        first = at + 1 + is_sign(byte_at(text, at + 1))
        at, exponent, _ = digits(text, first, 0)
        power += -exponent if byte_at(text, first - 1) == MINUS else exponent
        n_digits *= at > first
    if n_digits == 0:
        return point, at, np.nan
    if n_digits <= _EXACT_DIGITS and -_EXACT_POWER <= power <= 0:
        value = mantissa / _POWERS[np.uint64(_REACH - power)]  # both exact, so rounded once
    else:
        value = rounded(mantissa, power)
        if value == np.inf:
            return point, at, value
    return point, at, value * (1.0 - 2.0 * (byte_at(text, start) == MINUS))
