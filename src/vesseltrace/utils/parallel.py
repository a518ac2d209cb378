"""Thread pools for work that releases the GIL."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numba import config

from ..errors import Cancelled
from .progress import ProgressCallback, ignore_progress

MAX_TASK_THREAD_COUNT = 4  # each may keep an image block in memory

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_chunks(kernel: Callable[..., np.ndarray], *arrays: np.ndarray, min_chunk_size: int) -> np.ndarray:
    """Compute ``kernel(*arrays)`` in parallel chunks of rows.

    This replaces numba's parallel loops, which abort the process if two threads use them on a machine with neither TBB
    nor OpenMP.

    Parameters
    ----------
    kernel : callable
        Releases the GIL, and returns one result row for each input row.
    *arrays : (N, ...) ndarray
        Split along the first axis.
    min_chunk_size : int
        The minimum number of rows for each thread.

    Returns
    -------
    (N, ...) ndarray
    """
    chunk_count = min(_get_thread_count(), len(arrays[0]) // min_chunk_size)
    if chunk_count < 2:
        return kernel(*arrays)
    chunked_arrays = [np.array_split(array, chunk_count) for array in arrays]
    with ThreadPoolExecutor(chunk_count) as pool:
        return np.concatenate(list(pool.map(kernel, *chunked_arrays)))


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], progress: ProgressCallback = ignore_progress
) -> list[Result]:
    """Return `function(item)` for each of `items`. An exception, also from `progress`, cancels the pending calls."""
    pool = ThreadPoolExecutor(min(_get_thread_count(), MAX_TASK_THREAD_COUNT))
    try:
        futures = [pool.submit(function, item) for item in items]
        results = []
        for completed_count, future in enumerate(futures):
            progress(completed_count / len(futures))
            results.append(future.result())
        return results
    finally:
        pool.shutdown(cancel_futures=True)


def map_ordered(
    process_item: Callable[[Item, ProgressCallback, Callable[[], None]], None],
    items: Sequence[Item],
    thread_count: int,
    progress: ProgressCallback,
) -> None:
    """Process items concurrently, with a barrier that lets `process_item` commit the results in order.

    Parameters
    ----------
    process_item : callable
        Called with an item, that item's progress callback, and a function that blocks until the previous item has
        finished. The first exception cancels the later items and is raised to the caller.
    items : sequence
        Started in this order.
    thread_count : int
        The maximum number of items in progress.
    progress : callable
        Called with the mean progress of all items, from one thread at a time.
    """
    progress_fractions = [0.0] * len(items)
    progress_lock = threading.Lock()
    cancel_event = threading.Event()
    futures: list[Future[None]] = []

    def run_item(index: int) -> None:
        def report_progress(fraction: float) -> None:
            if cancel_event.is_set():
                raise Cancelled
            with progress_lock:
                progress_fractions[index] = fraction
                progress(sum(progress_fractions) / len(items))

        def wait_for_previous_item() -> None:
            if index > 0:
                futures[index - 1].result()

        report_progress(0.0)
        process_item(items[index], report_progress, wait_for_previous_item)
        report_progress(1.0)

    with ThreadPoolExecutor(thread_count, thread_name_prefix="vesseltrace") as pool:
        try:
            # Running items read `futures`, so it must grow with each submission.
            for index in range(len(items)):
                futures.append(pool.submit(run_item, index))
            for future in futures:
                future.result()
        finally:
            cancel_event.set()


def _get_thread_count() -> int:
    """Return the number of cores, or the value of the environment variable NUMBA_NUM_THREADS."""
    return config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
