"""The stopwatch."""

import math
import time


def seconds_of(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def run_times(call, most_runs, enough=math.inf):
    """Yield the seconds of each run, until they add up to enough."""
    total = 0
    for _ in range(most_runs):
        yield (seconds := seconds_of(call))
        if (total := total + seconds) > enough:
            return
