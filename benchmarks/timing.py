"""Timers for a function call and for a reflectrec process."""

import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

MAX_REPEAT_COUNT = 1000


class ProcessUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_median_seconds(function, arguments=None, budget_seconds=1.0):
    """Return the median time of `function(argument)` over `arguments`.

    Without `arguments`, `function()` is repeated for `budget_seconds`. The first call is a warm-up
    and is excluded, unless it takes over three times that budget: then it is the only sample.
    """

    def time_call(*call_arguments):
        start = time.perf_counter()
        function(*call_arguments)
        return time.perf_counter() - start

    if arguments is not None:
        time_call(arguments[0])
        return statistics.median(map(time_call, arguments))
    if (warmup_seconds := time_call()) > 3 * budget_seconds:
        return warmup_seconds
    durations = [time_call()]
    while sum(durations) < budget_seconds and len(durations) < MAX_REPEAT_COUNT:
        durations.append(time_call())
    return statistics.median(durations)


def build_command(*arguments):
    return [sys.executable, "-m", "reflectrec", *map(str, arguments)]


def measure_command(*arguments):
    """Run reflectrec with `arguments`, and return its `ProcessUsage`."""
    start = time.perf_counter()
    command = build_command(*arguments)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        stderr = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, stderr.decode()
    seconds = time.perf_counter() - start
    return ProcessUsage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
