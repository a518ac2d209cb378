"""Resolve the channel of each role, so that one choice selects the same stain in every stack."""

from collections.abc import Iterator
from contextlib import suppress

from ..errors import InputError
from ..image.channels import ChannelChoiceError, select_channel
from ..image.stack import Stack
from .specimen import Specimen


def resolve_channel(specimen: Specimen, role: str, choice: int | str | None) -> int:
    """Return the index of the channel that `choice` selects for `role`.

    An index is validated against reference stacks as in `select_channel`. If `choice` is the specimen's stored
    choice, the references are the extracted stacks with the same choice. Otherwise they are all stacks.
    """
    try:
        return select_channel(specimen.stack, role, choice, _iter_reference_stacks(specimen, role, choice))
    except ChannelChoiceError as error:
        error.specimen = specimen
        raise


def resolve_vessel_channel(specimen: Specimen) -> int:
    """Return the index of the channel that shows the vessels: see `resolve_channel`."""
    return resolve_channel(specimen, "vessels", specimen.get_roles().get("vessels"))


def _iter_reference_stacks(specimen: Specimen, role: str, choice: int | str | None) -> Iterator[Stack]:
    """Yield the stacks against whose channel names `choice` is validated."""

    def has_choice(other_specimen: Specimen) -> bool:
        return str(other_specimen.get_roles().get(role)).strip() == str(choice).strip()

    is_override = not has_choice(specimen)
    for other_specimen in specimen.project.specimens:
        if is_override or (has_choice(other_specimen) and other_specimen.traced_tile_indices):
            with suppress(InputError):  # missing images are reported for that specimen
                yield other_specimen.stack
