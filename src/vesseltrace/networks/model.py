"""A network with its card, and its file: safetensors, with the card in the header."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from ..errors import InputError
from ..image.grid import Grid
from ..utils.files import atomic_write
from .card import HEADER_KEY, Card, read_card, translate_model_errors
from .catalog import find_model_file
from .i2i_3d import HED3D, I2I3D
from .network import Network
from .preprocessing import select_zoom
from .unet_convlstm import UNetConvLSTM

# The keys are stored in cards.
ARCHITECTURES: dict[str, Callable[..., Network]] = {"unet-convlstm": UNetConvLSTM, "i2i-3d": I2I3D, "hed-3d": HED3D}


@dataclass(frozen=True)
class Model:
    """A network with the metadata that is needed to use it.

    Attributes
    ----------
    card : Card
        The model's name, channels, voxel sizes and validation scores.
    network : Network
        The torch module.
    """

    card: Card
    network: Network

    @classmethod
    def create_untrained(cls, card: Card, seed: int = 0) -> Model:
        """Build the network of `card` with random weights, without changing torch's random state on the CPU."""
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            return cls(card, ARCHITECTURES[card.architecture](len(card.channels), **card.options))

    def with_metadata(self, **changes: Any) -> Model:
        """Return a model that shares this network, with `changes` applied to the fields of its card."""
        return Model(self.card.model_copy(update=changes), self.network)

    def with_channels(self, channel_names: tuple[str, ...]) -> Model:
        """Return a copy whose input channels are `channel_names`. The weights of the additional channels are 0."""
        extended_model = Model.create_untrained(self.card.model_copy(update={"channels": channel_names}))
        source_weights = self.network.state_dict()
        for name, weights in extended_model.network.state_dict().items():
            source_region = tuple(map(slice, source_weights[name].shape))
            weights.zero_()
            weights[source_region] = source_weights[name]
        return extended_model

    def get_input_grid(self, image_grid: Grid) -> Grid:
        """Return the network's input grid for an image on `image_grid`."""
        grid = image_grid.rescale(select_zoom(image_grid.spacing, self.card.pixel_um, self.card.z_step_um))
        axes = zip(grid.shape, self.network.size_multiple, strict=True)
        padded_shape = tuple(size + -size % multiple for size, multiple in axes)
        return Grid(padded_shape, grid.spacing, grid.origin)

    def get_output_grid(self, image_grid: Grid) -> Grid:
        """Return the network's output grid for an image on `image_grid`."""
        return self.get_input_grid(image_grid).rescale(self.network.zoom)

    def save(self, path: str | Path) -> None:
        """Write the weights and the card atomically to the safetensors file `path`."""
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.network.state_dict().items()}
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(save(weights, {HEADER_KEY: self.card.model_dump_json()}))


def load_model(model: str | Path | Model) -> Model:
    """Load a bundled model or a model file. No code in the file is ever run.

    Parameters
    ----------
    model : str, Path or Model
        A bundled model's name ("unet-convlstm" or "i2i-3d"), or the path of a ``.safetensors`` model file.
        A loaded model is returned unchanged.

    Returns
    -------
    Model
        With float32 weights on the CPU. Its ``card`` describes it, and ``save(path)`` writes it.

    Raises
    ------
    InputError
        If there is no such model, or its file is corrupt or was written by a newer version.
    """
    if isinstance(model, Model):
        return model
    path = find_model_file(model)
    card = read_card(path)
    with translate_model_errors(path):
        weights = {name: tensor.to(torch.float32, copy=True) for name, tensor in load_file(path).items()}
        with torch.device("meta"):  # so that a card cannot allocate more memory than the size of its file
            loaded_model = Model.create_untrained(card)
        loaded_model.network.load_state_dict(weights, assign=True)
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{path} is corrupt: some of its weights are not finite numbers.")
    return loaded_model
