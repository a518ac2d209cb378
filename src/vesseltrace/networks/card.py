"""A model's metadata: JSON in the header of its file. Reading it does not import torch.

The field names of `Card` and `ValidationScores`, and the values of `verdict`, are stored in model files.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat
from safetensors import SafetensorError, safe_open

from ..errors import InputError

MAX_CARD_FORMAT = 2  # the newest that can be read; 2 adds `ct_window_hu` and the option `normalized`
HEADER_KEY = "vesseltrace"

Micrometers = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Verdict = Literal["better", "not better", "too few labels"]


class ValidationScores(BaseModel, frozen=True):
    """The result of fine-tuning, on strokes and corrections that neither the model nor its parent trained on.

    Attributes
    ----------
    verdict : {"better", "not better", "too few labels"}
        Whether the model is consistently better than its parent.
    before, after : float or None
        The Dice coefficients of the parent and of the model; None without validation regions.
    marks : int
        The number of validation regions.
    """

    verdict: Verdict
    before: float | None = None
    after: float | None = None
    marks: int = 0

    def describe(self) -> str:
        """Return a one-line summary of `verdict` and the Dice coefficients."""
        if not self.marks:
            return "There are too few labels of your own to tell whether it is better. Label more separate regions."
        verdict = "too few to tell whether it is better" if self.verdict == "too few labels" else self.verdict
        return f"On {self.marks} held-out marks, Dice changed from {self.before:.3f} to {self.after:.3f}: {verdict}."


class Card(BaseModel, frozen=True):
    """The metadata that is needed to build a model's network and to preprocess its input.

    Attributes
    ----------
    format : int
        The oldest card format that supports the model.
    name : str
        The display name.
    architecture : str
        A key of `model.ARCHITECTURES`.
    options : dict
        The keyword arguments of the architecture's constructor.
    channels : tuple of str
        The role of each input channel.
    dark : bool
        Whether the first channel's intensities are inverted before inference.
    pixel_um, z_step_um : (float, float)
        The ranges of voxel sizes to which an image is resampled.
    ct_window_hu : (float, float) or None
        Replaces the intensity range of a CT scan.
    parent : str or None
        The name of the model that was fine-tuned.
    scores : ValidationScores or None
        The result of fine-tuning.
    learned : tuple of int
        The keys of the labeled regions that the model trained on, and must never be validated on.
    training : dict
        A record of the training run.
    """

    format: int = 1
    name: str
    architecture: str = "unet-convlstm"
    options: dict[str, int | list[int]] = {"widths": [32, 64, 96, 96], "units": [16, 32, 32]}
    channels: Annotated[tuple[str, ...], Field(min_length=1)] = ("vessels",)
    dark: bool = False
    pixel_um: tuple[Micrometers, Micrometers] = (0.7, 1.4)
    z_step_um: tuple[Micrometers, Micrometers] = (2.5, 8.0)
    ct_window_hu: tuple[FiniteFloat, FiniteFloat] | None = None
    parent: str | None = None
    scores: ValidationScores | None = None
    learned: tuple[int, ...] = Field(default=(), repr=False)
    training: dict[str, Any] = {}

    @property
    def inverted_channels(self) -> list[bool]:
        """For each channel, whether its intensities are inverted before inference."""
        return [self.dark and channel_index == 0 for channel_index in range(len(self.channels))]

    def list_properties(self) -> dict[str, object]:
        """Return the properties to show to the user, by display label."""
        channels = ", ".join(self.channels)
        if self.dark:
            channels += " (dark vessels)"
        properties: dict[str, object] = {
            "architecture": self.architecture,
            "parent": self.parent or "none",
            "channels": channels,
            "voxels, µm": self.training.get("voxel_um") or f"z {self.z_step_um}, y and x {self.pixel_um}",
        }
        if self.scores:
            properties["scores"] = self.scores.describe()
        return properties


def read_card(path: Path) -> Card:
    """Read the card of a model file. Raise `InputError` if the file is corrupt or its format is too new."""
    with translate_model_errors(path), safe_open(path, "numpy") as file:
        card = Card.model_validate_json((file.metadata() or {})[HEADER_KEY])
    if card.format > MAX_CARD_FORMAT:
        raise InputError(
            f"{path} was made by a newer vesseltrace: its format is {card.format}, and the maximum is"
            f" {MAX_CARD_FORMAT}. Upgrade to use it."
        )
    return card


@contextmanager
def translate_model_errors(path: Path) -> Iterator[None]:
    """Convert the errors from reading the model file `path` to `InputError`."""
    try:
        yield
    except (OSError, SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is corrupt, or is not a vesseltrace model.") from error
