"""Run the network and the tracing on a dask.distributed cluster.

Pixels and weights are sent with each task, so the workers need none of the project's files.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import dask
import numpy as np

from ..errors import InputError
from ..image.grid import Spacing, Volume
from ..image.probability_maps import MAP_NAMES, ProbabilityMaps
from ..networks.model import Model, load_model
from ..pipeline import Extraction, extract
from ..utils.progress import ProgressCallback, ignore_progress
from .extraction import ExtractionBackend

TILES_PER_WORKER = 2
MIN_CONCURRENT_TILE_COUNT = 4
MAX_CONCURRENT_TILE_COUNT = 12  # each takes about 150 MB in this process
CONNECTION_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 30  # for which the scheduler may have no workers, while they start or restart
RESULT_POLL_INTERVAL_SECONDS = 0.5
WORKER_POLL_INTERVAL_SECONDS = 0.1


@contextmanager
def connect_cluster(address: str) -> Iterator[ExtractionBackend]:
    """Yield a backend for `extract_tiles` that uses the Dask scheduler at `address`.

    Raises
    ------
    InputError
        If dask.distributed is not installed, or the scheduler is unreachable or has no workers.
    """
    try:
        import distributed
    except ImportError as error:
        raise InputError('To use a cluster, run: pip install "vesseltrace[cluster]"') from error
    try:
        client = distributed.Client(address, timeout=CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Can't reach a Dask scheduler at {address}.") from error

    def extract_remotely(
        images: Sequence[Volume], spacing: Spacing, model: Model, progress: ProgressCallback, **options: Any
    ) -> Extraction:
        # The scheduler retains a task's arguments, so it can reschedule the task if a worker terminates.
        future = client.submit(_extract_on_worker, list(map(np.asarray, images)), spacing, model, options, pure=False)
        try:
            while True:
                progress(0.0)
                with suppress(TimeoutError):
                    return future.result(timeout=RESULT_POLL_INTERVAL_SECONDS)
                _wait_for_worker(client, address, progress)
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise InputError(f"The cluster failed on a tile: {error}. Run the command again to resume.") from error

    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
        _wait_for_worker(client, address, ignore_progress)
        tile_count = max(TILES_PER_WORKER * len(client.nthreads()), MIN_CONCURRENT_TILE_COUNT)
        # Workers receive a `Model` instead of a `Predictor`, because the device is selected per worker.
        yield ExtractionBackend(extract_remotely, min(tile_count, MAX_CONCURRENT_TILE_COUNT), load_model)


def _wait_for_worker(client: Any, address: str, progress: ProgressCallback) -> None:
    """Return once the scheduler has a worker. Raise InputError after `WORKER_TIMEOUT_SECONDS` without one."""
    deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
    while not client.nthreads():
        if time.monotonic() > deadline:
            raise InputError(
                f"The Dask scheduler at {address} has had no workers for {WORKER_TIMEOUT_SECONDS:g} s."
                f" Start one with: dask worker {address}. Then run the command again to resume."
            )
        progress(0.0)
        time.sleep(WORKER_POLL_INTERVAL_SECONDS)


def _extract_on_worker(images: list[np.ndarray], spacing: Spacing, model: Model, options: dict[str, Any]) -> Extraction:
    """Run `extract`, and return a result that refers to none of the worker's temporary files."""
    extraction = extract(images, spacing, model, **options)
    arrays = [np.asarray(getattr(extraction.maps, name)) for name in MAP_NAMES]
    return replace(extraction, maps=ProbabilityMaps(extraction.maps.grid, *arrays), image=None)
