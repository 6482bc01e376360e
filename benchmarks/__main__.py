"""python -m benchmarks [--data DIR] [--group NAME]... [--case NAME]..."""

import importlib.util
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import click

from benchmarks import cases, linear, ridge, tune
from benchmarks.contestant import OURS, PEERS, Timing, compete
from benchmarks.floor import floor_seconds
from benchmarks.results import record

_SPAWN = multiprocessing.get_context("spawn")
_PATIENCE = 2  # a peer's run is given up at this multiple of the best peer's time
_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+popcnt,+sse4.1,+sse4.2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def run(contestant, case, folder, limit=None):
    """The contestant's timing, or None if it crashed or its first run passed `limit` seconds."""
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=compete, args=(contestant, case, folder, theirs))
    process.start()
    theirs.close()
    try:
        while not isinstance(message := ours.recv(), Timing):
            if message is not None:
                limit = None
            elif not ours.poll(limit):
                return None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()
    return message


def fastest_peer(case, folder):
    best = None
    # The first peer has no time limit, and intelex takes minutes over many small problems.
    for peer in PEERS[::-1] if "classes" in case.name else PEERS:
        if importlib.util.find_spec(peer.module.split(".")[0]):
            timing = run(peer, case, folder, best and _PATIENCE * best[1].seconds + 0.5)
            if timing and timing.counts and (not best or timing.seconds < best[1].seconds):
                best = peer, timing
    return best


def measure(case, folder, with_peers):
    """Print the case's line, and return its ratio."""
    if case.group.startswith("tune"):
        return tune.measure(case, folder, with_peers)
    if case.estimator in ridge.PEER_MODULES:
        return ridge.measure(case, lambda who: run(who, case, folder), OURS, with_peers)
    if is_linear := case.estimator == "LinearSVC":
        ours, best = linear.contest(
            case, lambda who, limit: run(who, case, folder, limit), with_peers
        )
    else:
        ours = run(OURS, case, folder)
    if ours is None or not ours.counts:
        raise click.ClickException(f"{case.name}: widemargin's answer failed its check: {ours}")
    floor = None
    if case.action == "fit" and case.group in ("svc", "large", "family"):
        with ProcessPoolExecutor(1, _SPAWN) as pool:  # leaves no BLAS threads spinning here
            floor = pool.submit(floor_seconds, case, folder, ours.kernel_values).result()
    line = f"| {case.name} | {ours.seconds:.3g} | {ours.violation:.1e} | {ours.score:.4f} | "
    line += f"{ours.seconds / floor:.1f}× |" if floor else "|"
    if not is_linear:
        best = fastest_peer(case, folder) if with_peers else None
    if best is None:
        click.echo(line)
        return None
    peer, timing = best
    over_floor = floor and ours.seconds / floor
    record(case.group, case.name, ours.seconds, peer.name, timing.seconds, over_floor=over_floor)
    ratio = timing.seconds / ours.seconds
    click.echo(f"{line} {peer.name} | {timing.seconds:.3g} | {timing.score:.4f} | {ratio:.1f}× |")
    return ratio


@click.command()
@click.option("--data", type=click.Path(exists=True, file_okay=False), help="Folder of .npz sets.")
@click.option("--group", "groups", multiple=True, help="Run only this group.")
@click.option("--case", "names", multiple=True, help="Run only this case.")
@click.option("--peers/--no-peers", default=True, help="Whether to time the peers too.")
@click.option("--hold", type=click.Choice(["avx2", "one-core"]), help="Limit every contestant.")
def main(data, groups, names, peers, hold):
    """Time widemargin beside its peers, and print Markdown tables."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would slow the peers down
        os.environ.pop(name, None)
    if hold == "avx2":  # intelex has no such setting, and keeps whatever it uses
        os.environ.update(_AVX2)
    elif hold:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    chosen = {}
    for case in cases.PUBLIC if data else cases.WITHOUT_DATA:
        if (not groups or case.group in groups) and (not names or case.name in names):
            held = replace(case, group=f"{case.group}, {hold}") if hold else case
            chosen.setdefault(held.group, []).append(held)
    if not chosen:
        raise click.UsageError("No case matches.")
    for group, members in chosen.items():
        click.echo(
            f"\n| {group} | seconds | violation | score | floor | peer | seconds | score | ratio |"
        )
        click.echo("|---" * 9 + "|")
        if ratios := [ratio for case in members if (ratio := measure(case, data, peers))]:
            mean = statistics.geometric_mean(ratios)
            click.echo(f"\n{group}: geometric mean {mean:.1f}×, worst {min(ratios):.1f}×")


if __name__ == "__main__":
    main()
