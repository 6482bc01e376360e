"""Small tools for streams of blocks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, starmap
from threading import Event
from typing import TypeVar

from widemargin.runtime.team import Team

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROWS_FOR_THREADS = 20_000
_MOST_THREADS = 6  # they read the blocks one at a time, which cannot feed more


def with_last(items: Iterable[Item]) -> Iterator[tuple[Item, bool]]:
    """Each item, and whether it is the last."""
    held: list[Item] = []
    for item in items:
        if held:
            yield held.pop(), False
        held.append(item)
    if held:
        yield held.pop(), True


def surveyed(
    read: Callable[[], Iterable[Item]], survey: Callable[[Item], None], whole: bool
) -> Iterator[list[Item]]:
    """Show each item to `survey` at once, and then give them all together or one at a time.

    Unless they are wanted whole, several items are read a second time rather than held.
    """
    held: list[Item] = []
    n_items = 0
    for item in read():
        survey(item)
        n_items += 1
        if not whole:
            held.clear()
        held.append(item)
    return iter([held]) if len(held) == n_items else ([item] for item in read())


def map_columns(
    function: Callable[[Item], Result], columns: Sequence[Item], n_rows: int
) -> list[Result]:
    """On several threads, if the columns are long enough to repay that."""
    if n_rows < _ROWS_FOR_THREADS:
        return list(map(function, columns))
    with Team() as team:
        return team.map(function, columns)


def map_ahead(
    function: Callable[[Item, bool], Result], items: Iterator[tuple[Item, bool]]
) -> Iterator[Result]:
    """`function` of each item and whether it is the last, with a few results computed ahead.

    The threads take turns to read an item, and each goes on with its own, which is in its cache.
    Results and faults come in the order of the items.
    """
    first = next(items, None)
    items = chain([first] if first else [], items)
    if not first or first[1] or (n_threads := min(Team().size, _MOST_THREADS)) == 1:
        yield from starmap(function, items)
        return

    def work(turn: Event, next_turn: Event) -> list[Result]:
        turn.wait()
        try:
            item = next(items, None)
        finally:
            next_turn.set()
        return [function(*item)] if item else []

    def submitted(turn: Event) -> Iterator[Future[list[Result]]]:
        turn.set()
        while True:
            yield pool.submit(work, turn, turn := Event())

    with ThreadPoolExecutor(n_threads) as pool:
        futures = submitted(Event())
        pending = deque(islice(futures, n_threads + 1))
        while results := pending.popleft().result():
            pending.append(next(futures))
            yield from results
