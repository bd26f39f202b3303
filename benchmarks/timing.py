"""Clocks, and the lines that the speed benchmarks print."""

import time
import timeit


def once(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def fastest(*functions, rounds=5):
    """Each one's best time, taken in turns so that a noisy spell hits them all."""
    times = [[timeit.timeit(function, number=1) for function in functions] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def duration(seconds):
    size, unit = next(p for p in ((1, "s"), (1e-3, "ms"), (0, "us")) if seconds >= p[0])
    return f"{seconds / (size or 1e-6):.3g} {unit}"


def compare(work, ours, peer, theirs, note=""):
    print(
        f"{work:44}{duration(ours):>10}  {peer:26}{duration(theirs):>10}",
        f"{theirs / ours:6.2f}x",
        note,
        flush=True,
    )


def state(work, value):
    print(f"{work:44}{duration(value) if isinstance(value, float) else value:>10}", flush=True)
