"""A fit's clock and its progress display."""

import copy
import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Self

_SECONDS_BETWEEN_LINES = 2.0
_LONG_FIT = 180.0  # seconds
_FIRST_TRIAL, _TRIAL_GROWTH, _LARGEST_TRIAL_SHARE, _TELLING_TRIAL = 2000, 2, 0.2, 1.0


class Monitor:
    """Watches the `n_tasks` problems of one fit. Use it in a `with` block."""

    def __init__(
        self, name: str, n_tasks: int, tol: float, time_limit: float | None, verbose: bool
    ) -> None:
        self._deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        self._tol = tol
        self._n_tasks = n_tasks
        self._finished = 0
        self._running: dict[Hashable, tuple[float, float]] = {}  # first and latest violation
        self._worst_finished = 0.0
        self._lock = threading.Lock()
        self._display = Display(name) if verbose else None
        self._advice, self._advise_at = "", math.inf

    @classmethod
    def clock(cls, time_limit: float | None) -> Self:
        """One that shows nothing."""
        return cls("", 1, 0.0, time_limit, verbose=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._display:
            self._display.close()

    def silent(self) -> "Monitor":
        """The same clock, for side work that should not count as progress."""
        other = copy.copy(self)
        other._display = None
        return other

    def restart(self) -> None:
        """Count the tasks again from the first. The clock runs on."""
        self._finished, self._worst_finished = 0, 0.0

    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def seconds_left(self) -> float | None:
        """As a `time_limit` for a part of the work."""
        return None if self._deadline == math.inf else max(self._deadline - time.monotonic(), 1e-9)

    def forecast(
        self, n_rows: int, trial: Callable[[int, "Monitor"], None], n_copies: float, advice: str
    ) -> None:
        """If progress is shown and the fit will be long, say so, with this advice.

        `trial` solves one of `n_copies` like problems on every k-th row. Its time is taken to grow
        with the square of the rows. A fit that outlasts its forecast gets the advice then.
        """
        with self._lock:
            if self._display is None or self._advice:
                return
            self._advice, self._advise_at = advice, time.monotonic() + _LONG_FIT / 3
        size = _FIRST_TRIAL
        while size <= _LARGEST_TRIAL_SHARE * n_rows:
            stride, started = n_rows // size, time.perf_counter()
            trial(stride, self.silent())
            seconds = time.perf_counter() - started
            expected = min(n_copies * seconds * stride**2, self.seconds_left() or math.inf)
            if expected < _LONG_FIT:
                return
            is_first, size = size == _FIRST_TRIAL, _TRIAL_GROWTH * size
            # The first trial may have been compiling.
            if not is_first and (seconds > _TELLING_TRIAL or size > _LARGEST_TRIAL_SHARE * n_rows):
                self._advise(f"This exact fit may take roughly {_spoken(expected)}.")
                return

    def _advise(self, finding: str) -> None:
        assert self._display is not None
        self._advise_at = math.inf
        self._display.note(f"{finding} {self._advice}")

    def report(self, task: Hashable, violation: float, finished: int = 0) -> None:
        """Record how far `task` is from optimal, and how many problems that finishes."""
        if self._display is None:
            return
        with self._lock:
            if time.monotonic() > self._advise_at:
                self._advise("This exact fit is taking long.")
            first, _ = self._running.pop(task, (violation, violation))
            if finished:
                self._finished += finished
                self._worst_finished = max(self._worst_finished, violation)
            else:
                self._running[task] = (first, violation)
            states = self._running.values()
            done = self._finished + sum(self._fraction(*state) for state in states)
            worst = max([self._worst_finished, *(latest for _, latest in states)])
            status = f"violation {worst:.1e}, tol {self._tol:g}"
            if self._n_tasks > 1:
                status += f", {self._finished}/{self._n_tasks} problems"
            self._display.show(done / self._n_tasks, status)

    def _fraction(self, first: float, latest: float) -> float:
        """Progress on a log scale, on which the solvers advance about evenly."""
        if min(first, latest) <= self._tol:
            return 0.99
        return max(0.0, math.log(first / latest) / math.log(first / self._tol))


def _spoken(seconds: float) -> str:
    minutes = seconds / 60
    return f"{minutes:.0f} minutes" if minutes < 120 else f"{minutes / 60:,.0f} hours"


class Display:
    """A live bar on a terminal or in a notebook, and occasional lines in a log."""

    def __init__(self, name: str) -> None:
        from rich.console import Console  # slow to import, and most fits are silent
        from rich.progress import Progress, TimeElapsedColumn

        self._name = name
        self._console = Console(stderr=True, highlight=False)
        self._bar = Progress(
            *Progress.get_default_columns()[:3],
            TimeElapsedColumn(),
            "{task.fields[status]}",
            console=self._console,
            disable=not (self._console.is_terminal or self._console.is_jupyter),
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task(name, total=1, status="starting")
        self._next_line = 0.0
        self._bar.start()

    def show(self, fraction: float, status: str) -> None:
        self._bar.update(self._task, completed=fraction, status=status)
        if self._bar.disable and (fraction == 1 or time.monotonic() > self._next_line):
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            self._console.print(f"{self._name} {fraction:4.0%} {status}", markup=False)

    def note(self, text: str) -> None:
        self._console.print(f"{self._name}: {text}", markup=False, soft_wrap=True)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
