"""Batches of random crops. Each depends only on the seed and its step, so a run can resume at any step."""

import math
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..networks.model import Model
from ..networks.preprocessing import compress_dynamic_range
from .example_generators import ExampleGenerator, Shape, make_microscopy_example
from .example_pool import SyntheticExamplePool
from .examples import Example

CPU = torch.device("cpu")
MAX_CROP_ATTEMPT_COUNT = 20  # to find a crop with `min_vessel_fraction`
MAX_POOL_SIZE_FACTOR = 4
GAMMA_RANGE = (0.75, 1.3)
NOISE_STRENGTH_RANGE = (-0.25, 0.15)  # a negative value adds no noise
NOISE_FLOOR = 0.05  # the intensity whose shot noise the background has
TYPICAL_GAIN_PROBABILITY = 0.85
TYPICAL_LOG_GAIN_SIGMA = 0.3
EXTREME_LOG_GAIN_SIGMA = 0.9


class SamplingConfig(NamedTuple):
    """The shapes of the batches, and the synthetic examples that they are cropped from."""

    layouts: dict[tuple[int, int, int], float]  # the probability of each (batch size, depth, height and width)
    shapes: list[Shape]  # of the phantoms, in rotation
    pool_size: int  # the number of phantoms in use at a time
    steps_per_phantom: int  # the interval at which the oldest phantom is replaced
    generators: tuple[ExampleGenerator, ...] = (make_microscopy_example,)  # in rotation
    min_vessel_fraction: float = 0.0  # a crop with a lower vessel fraction is resampled

    def scale_batch_size(self, factor: int) -> "SamplingConfig":
        """Return a copy with `factor` times the batch size, for a GPU."""
        layouts = {
            (batch_size * factor, depth, width): probability
            for (batch_size, depth, width), probability in self.layouts.items()
        }
        return self._replace(
            layouts=layouts,
            pool_size=self.pool_size * min(factor, MAX_POOL_SIZE_FACTOR),
            steps_per_phantom=math.ceil(self.steps_per_phantom / factor),
        )


# Wide crops contain wide vessels, and deep crops keep the LSTMs stable over many planes.
DEFAULT_SAMPLING = SamplingConfig(
    layouts={
        (4, 12, 128): 0.3,
        (2, 10, 192): 0.33,
        (2, 8, 256): 0.2,
        (2, 40, 96): 0.12,
        (8, 4, 128): 0.03,
        (12, 1, 128): 0.02,
    },
    shapes=[(20, 256, 256)] * 3 + [(44, 160, 160)],
    pool_size=96,
    steps_per_phantom=6,
)


class Batch(NamedTuple):
    """The input of one training step."""

    images: Tensor  # (B, 1, Z, Y, X)
    targets: Tensor  # (B, maps, Z', Y', X')
    map_weights: Tensor  # (B, maps)


class BatchSampler:
    """Samples augmented crops from a sliding pool of synthetic examples, and optionally from real ones.

    Parameters
    ----------
    model : Model
        Determines the grids of the crops.
    seed : int
        The random seed.
    config : SamplingConfig, optional
        The batch layouts and the synthetic examples.
    device : torch.device, optional
        The device on which the crops are cut.
    worker_pool : ProcessPoolExecutor, optional
        If given, it generates examples in advance.
    """

    def __init__(
        self,
        model: Model,
        seed: int,
        config: SamplingConfig = DEFAULT_SAMPLING,
        device: torch.device = CPU,
        worker_pool: ProcessPoolExecutor | None = None,
    ) -> None:
        self.model = model
        self._seed = seed
        self._config = config
        self._pool = SyntheticExamplePool(model.card, config.generators, config.shapes, seed, device, worker_pool)

    def __call__(self, step: int, real_examples: Sequence[Example] = (), real_fraction: float = 0.0) -> Batch:
        """Return the batch of `step`. About `real_fraction` of its crops are from `real_examples`."""
        rng = np.random.default_rng([3, self._seed, step])
        config = self._config
        layout_index = rng.choice(len(config.layouts), p=list(config.layouts.values()))
        batch_size, depth, width = list(config.layouts)[layout_index]
        crop_shape = (depth, width, width)
        first_index = step // config.steps_per_phantom
        active_indices = range(first_index, first_index + config.pool_size)
        self._pool.set_active_range(active_indices)
        synthetic_indices = [
            index for index in active_indices if _can_contain_shape(self._pool.get_shape(index), crop_shape)
        ]
        real_examples = [example for example in real_examples if _can_contain_shape(example.image.shape, crop_shape)]
        if depth == 1:  # single-plane images are mostly projections, not sections
            projection_indices = [index for index in synthetic_indices if self._pool.get_shape(index)[0] == 1]
            synthetic_indices = projection_indices or synthetic_indices
            real_examples = [example for example in real_examples if len(example.image) == 1] or real_examples
        real_weights = np.array([example.sampling_weight for example in real_examples])

        def sample_crop() -> tuple[Tensor, Tensor, tuple[float, ...]]:
            for _ in range(MAX_CROP_ATTEMPT_COUNT):
                if real_examples and rng.random() < real_fraction:
                    example = real_examples[rng.choice(len(real_examples), p=real_weights / real_weights.sum())]
                else:
                    example = self._pool[synthetic_indices[rng.integers(len(synthetic_indices))]]
                image, targets = apply_random_flips(rng, *self._crop_example(rng, example, crop_shape))
                image = _augment_intensity(rng, image, example.is_real)
                if not config.min_vessel_fraction or targets[0].mean() >= config.min_vessel_fraction:
                    break
            return image, targets, example.map_weights

        images, targets, map_weights = zip(*(sample_crop() for _ in range(batch_size)), strict=True)
        return Batch(
            compress_dynamic_range(torch.stack(images)), torch.stack(targets).float(), torch.tensor(map_weights)
        )

    def _crop_example(self, rng: np.random.Generator, example: Example, shape: Shape) -> tuple[Tensor, Tensor]:
        """Return a random (1, Z, Y, X) crop of `example` and its targets, aligned to the output voxel grid."""
        image_region = []
        target_region = []
        for example_size, crop_size, zoom in zip(example.image.shape, shape, self.model.network.zoom, strict=True):
            start = rng.integers(example_size - crop_size + 1)
            start -= start % round(max(1 / zoom, 1))
            image_region.append(slice(start, start + crop_size))
            target_region.append(slice(int(start * zoom), int((start + crop_size) * zoom)))
        return example.image[None, *image_region].float(), example.targets[:, *target_region]


def apply_random_flips(rng: np.random.Generator, image: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Apply the same random flips, and optionally a swap of y and x, to two (C, Z, Y, X) crops."""
    flipped_axes = [axis for axis in (1, 2, 3) if rng.random() < 0.5]
    image = image.flip(flipped_axes)
    targets = targets.flip(flipped_axes)
    if rng.random() < 0.5:
        return image.mT, targets.mT
    return image, targets


def _augment_intensity(rng: np.random.Generator, image: Tensor, is_real: bool) -> Tensor:
    """Apply a random gain and offset; to a real image, also a random gamma and shot noise."""
    if is_real:
        image = image.clamp(min=0) ** rng.uniform(*GAMMA_RANGE)
        noise_strength = rng.uniform(*NOISE_STRENGTH_RANGE)
        if noise_strength > 0:
            generator = torch.Generator(image.device).manual_seed(int(rng.integers(2**31)))
            noise = torch.empty_like(image).normal_(generator=generator)
            image += noise_strength * noise * (image + NOISE_FLOOR).sqrt()
    # The rest of a stack may be much brighter or darker than the crop.
    log_gain_sigma = TYPICAL_LOG_GAIN_SIGMA if rng.random() < TYPICAL_GAIN_PROBABILITY else EXTREME_LOG_GAIN_SIGMA
    gain = np.exp(rng.normal(0, log_gain_sigma))
    offset = max(rng.normal(-0.1, 0.15), 0)
    return image * gain + offset


def _can_contain_shape(outer_shape: Sequence[int], inner_shape: Sequence[int]) -> bool:
    return all(outer >= inner for outer, inner in zip(outer_shape, inner_shape, strict=True))
