"""Measure the time and memory of functions and commands."""

import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

# The child reports its own peak, because a forked process starts with its parent's.
COMMAND_SCRIPT = """import atexit, pathlib, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
from vesseltrace.cli import main; main()"""


class CommandUsage(NamedTuple):
    seconds: float
    peak_memory_gb: float


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall time of `repeat_count` calls, with garbage collection enabled."""
    return statistics.median(timeit.repeat(function, "gc.enable()", number=1, repeat=repeat_count))


def run_command(*arguments: object) -> CommandUsage:
    """Run `vesseltrace` with `arguments` in a new process. This requires Linux."""
    start_time = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", COMMAND_SCRIPT, *map(str, arguments)])
    return CommandUsage(time.perf_counter() - start_time, int(output.split()[-1]) / 1e6)
