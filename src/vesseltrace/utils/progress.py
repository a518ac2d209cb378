"""Progress callbacks, through which long computations are also cancelled."""

from collections.abc import Callable

ProgressCallback = Callable[[float], None]
"""Called with the completed fraction, from 0 to 1. It cancels the computation by raising `Cancelled`."""


def ignore_progress(fraction: float) -> None:
    """Do nothing: the default progress callback."""


def scale_progress(progress: ProgressCallback, start: float, stop: float) -> ProgressCallback:
    """Return a callback for one stage of a job, which maps 0 to 1 onto `start` to `stop` of `progress`."""
    return lambda fraction: progress(start + fraction * (stop - start))
