"""Small tools for streams of blocks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from widemargin.runtime.team import Team

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 6  # one thread reads the blocks, and cannot feed more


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


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with a few results being computed on other threads while later items are read."""
    n_threads = min(Team().size, _MOST_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item, is_last in with_last(items):
            if is_last and not pending:
                yield function(item)
                return
            pending.append(pool.submit(function, item))
            while len(pending) > (0 if is_last else n_threads):
                yield pending.popleft().result()
