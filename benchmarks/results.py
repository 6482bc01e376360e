"""The file of results. Every benchmark updates it if BENCHMARK_RESULTS holds its path."""

import os
from pathlib import Path

import pandas as pd

_COLUMNS = ["group", "case", "seconds", "peer", "peer_seconds", "peer_gave_up", "over_floor"]


def record(group, case, seconds, peer, peer_seconds, gave_up=False, over_floor=None):
    """Replace the case's line, or add it."""
    if not (path := os.environ.get("BENCHMARK_RESULTS")):
        return
    lines = pd.read_csv(path).to_numpy().tolist() if Path(path).exists() else []
    by_case = {tuple(line[:2]): line for line in lines}
    by_case[group, case] = [group, case, seconds, peer, peer_seconds, gave_up, over_floor]
    pd.DataFrame(by_case.values(), columns=_COLUMNS).to_csv(path, index=False, float_format="%.3g")
