"""The order in which each pass takes the rows.

A full shuffle takes longer than a pass over narrow rows. So a shuffle deals the rows into *hands*,
and each of the next passes takes those hands in a new order. A deal lasts for as many passes as it
has hands, at most. That learns as well as full shuffles do; one fixed order does not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats, Indices, spans
from widemargin.runtime.jit import borrowing_helper, jit

HAND = 8  # rows
# Orders are drawn ahead and may go unused, so a batch grows only with the passes made.
_FIRST_PASSES, _MOST_PASSES, _MOST_ROWS = 8, 128, 2**20


class Orders(NamedTuple):
    deals: Indices  # each lists all rows, hand by hand. Its last hand may be short.
    dealt: Indices  # for each pass, its deal
    hands: Indices  # for each pass, the order of the hands


def count_hands(n_rows: int) -> int:
    return -(-n_rows // HAND)


def orders_of(
    n_rows: int, n_passes: int, at_once: int, shuffler: np.random.Generator | None
) -> Iterator[Orders]:
    """Up to `at_once` passes at a time. Neither count changes what a pass gets."""
    made, n_hands, most = 0, count_hands(n_rows), min(_MOST_PASSES, _MOST_ROWS // n_rows + 1)
    while made < n_passes:
        count = min(max(made, _FIRST_PASSES), most, n_passes - made)
        dealt = np.arange(count) // n_hands
        deals = np.empty((dealt[-1] + 1, n_rows), np.intp)
        hands = np.empty((count, n_hands), np.intp)
        if shuffler:
            _shuffle(deals, hands, shuffler.random(deals.size + hands.size))
        else:
            deals[:], hands[:] = np.arange(n_rows), np.arange(n_hands)
        for some in spans(count, at_once):
            yield Orders(deals, dealt[some], hands[some])
        made += count


@borrowing_helper
def _permute(out: Indices, row: int, uniforms: Floats, used: int) -> int:
    """Fisher-Yates, of which NumPy's takes several times as long. Return the uniforms used."""
    for last in range(out.shape[1]):
        other = np.uintp(np.intp(uniforms[np.uintp(used + last)] * (last + 1)))
        out[row, np.uintp(last)] = out[row, other]
        out[row, other] = last
    return used + out.shape[1]


@jit
def _shuffle(deals: Indices, hands: Indices, uniforms: Floats) -> None:
    used, n_hands = 0, hands.shape[1]
    for turn in range(len(hands)):
        if turn % n_hands == 0:
            used = _permute(deals, turn // n_hands, uniforms, used)
        used = _permute(hands, turn, uniforms, used)


@jit
def rows_in_turn(orders: Orders, turn: int) -> Indices:
    """The rows of one pass, or of the part of it that `orders` has."""
    deal, hands = orders.deals[orders.dealt[turn]], orders.hands
    rows, count = np.empty(hands.shape[1] * HAND, np.intp), np.uintp(0)
    for hand in hands[turn]:
        for place in range(np.uintp(hand * HAND), np.uintp(min(hand * HAND + HAND, len(deal)))):
            rows[count] = deal[place]
            count += np.uintp(1)
    return rows[:count]
