"""An indexed sequence of synthetic examples. Each depends only on the seed and its index."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from ..networks.card import Card
from ..networks.model import Model
from .example_generators import ExampleGenerator, Shape
from .examples import Example

PREFETCH_COUNT = 32


class SyntheticExamplePool:
    """Generates examples on demand, and caches those in the active range.

    Parameters
    ----------
    card : Card
        Determines the grids of the examples.
    generators, shapes : sequence
        Each is cycled through by the example index.
    seed : int
        The random seed.
    device : torch.device
        The device of the cached examples.
    worker_pool : ProcessPoolExecutor, optional
        If given, it generates examples in advance.
    """

    def __init__(
        self,
        card: Card,
        generators: Sequence[ExampleGenerator],
        shapes: Sequence[Shape],
        seed: int,
        device: torch.device,
        worker_pool: ProcessPoolExecutor | None = None,
    ) -> None:
        self._card = card
        self._generators = generators
        self._shapes = shapes
        self._seed = seed
        self._device = device
        self._worker_pool = worker_pool
        self._examples: dict[int, Example] = {}
        self._futures: dict[int, Future[Example]] = {}

    def __getitem__(self, index: int) -> Example:
        if index not in self._examples:
            future = self._futures.pop(index, None)
            example = future.result() if future else self._create_task(index)()
            self._examples[index] = example.to(self._device)
        return self._examples[index]

    def get_shape(self, index: int) -> Shape:
        """Return the minimum shape of an example without generating it."""
        return self._shapes[index % len(self._shapes)]

    def set_active_range(self, indices: range) -> None:
        """Evict the examples outside `indices`, and prefetch those within and just after it."""
        self._examples = {index: example for index, example in self._examples.items() if index in indices}
        self._futures = {index: future for index, future in self._futures.items() if index >= indices.start}
        if self._worker_pool:
            for index in range(indices.start, indices.stop + PREFETCH_COUNT):
                if index not in self._examples and index not in self._futures:
                    self._futures[index] = self._worker_pool.submit(self._create_task(index))

    def _create_task(self, index: int) -> Callable[[], Example]:
        """Return a picklable function that generates an example."""
        generator = self._generators[index % len(self._generators)]
        return partial(_generate_example, self._card, generator, self.get_shape(index), [2, self._seed, index])


@contextmanager
def create_worker_pool(device: torch.device) -> Iterator[ProcessPoolExecutor | None]:
    """Yield a process pool on the idle CPU cores while a GPU trains; None if `device` is the CPU."""
    if device.type == "cpu" or torch.get_num_threads() < 2:
        yield None
        return
    worker_count = torch.get_num_threads() - 1
    worker_pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        yield worker_pool
    finally:
        worker_pool.shutdown(cancel_futures=True)


def _generate_example(card: Card, generator: ExampleGenerator, shape: Shape, seed: list[int]) -> Example:
    with torch.device("meta"):  # only the model's grids are used
        model = Model.create_untrained(card)
    return generator(model, np.random.default_rng(seed), shape)


def _initialize_worker() -> None:
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl+C
