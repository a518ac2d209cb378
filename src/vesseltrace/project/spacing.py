"""Require a voxel size before tracing, and suggest one where the file allows."""

from ..errors import AmbiguousInputError
from ..image.stack import Stack
from .specimen import Specimen


class SpacingChoiceError(AmbiguousInputError):
    """The user must specify the voxel size of `specimen`. Each suggestion is "z y x" in µm."""

    def __init__(self, specimen: Specimen) -> None:
        cause = specimen.stack.spacing_ambiguity or "its file does not specify it"
        message = f"The voxel size of {specimen.name} is unknown: {cause}."
        super().__init__(message, "spacing", format_spacing_suggestions(specimen.stack))
        self.specimen = specimen


def format_spacing_suggestions(stack: Stack) -> tuple[str, ...]:
    """Return each likely voxel size of `stack` as "z y x" in µm."""
    return tuple(" ".join(f"{size:.7g}" for size in spacing) for spacing in stack.spacing_suggestions)


def check_spacing(specimen: Specimen) -> None:
    """Raise `SpacingChoiceError` if `specimen` has no voxel size."""
    if not specimen.record.spacing:
        raise SpacingChoiceError(specimen)
