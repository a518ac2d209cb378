"""The time or step limit of a training run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import InputError

MAX_DURATION_SECONDS = 7 * 24 * 3600


class TrainingBudget:
    """A timer that starts when it is created.

    Parameters
    ----------
    duration_seconds : float
        The time limit.
    step_count : int, optional
        If given, it replaces the time limit, so that a run is reproducible.
    """

    def __init__(self, duration_seconds: float, step_count: int | None = None) -> None:
        if not 0 < duration_seconds <= MAX_DURATION_SECONDS:
            raise InputError(
                f"The training duration must be over 0 seconds and at most a week, not {duration_seconds:g} seconds."
            )
        self._start_time = time.monotonic()
        self._duration_seconds = duration_seconds
        self._step_count = step_count

    def get_used_fraction(self, step: int) -> float:
        """Return the fraction of the budget that is used after `step` steps. It may exceed 1."""
        if self._step_count:
            return step / self._step_count
        return (time.monotonic() - self._start_time) / self._duration_seconds

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Exclude the duration of the context from the budget."""
        pause_start_time = time.monotonic()
        yield
        self._start_time += time.monotonic() - pause_start_time
