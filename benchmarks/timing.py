"""Times rivals in turn, so that a busy moment of the machine falls on all of them alike."""

import statistics
import time


def medians(jobs, seconds=1.0, fewest=5, warm_up=None):
    """The median time of each job, after one call that may have the keywords ``warm_up``."""
    for job in jobs:
        job(**warm_up or {})
    times, began = [[] for _ in jobs], time.perf_counter()
    while len(times[0]) < fewest or time.perf_counter() - began < seconds:
        for job, taken in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return [*map(statistics.median, times)]
