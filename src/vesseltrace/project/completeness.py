"""Check whether a stack's graph covers all of its current images."""

from collections.abc import Sequence
from contextlib import suppress

from ..errors import InputError
from ..image.channels import format_channel
from .sources.paths import SourceNotFoundError
from .specimen import Specimen

MAX_LISTED_TILE_COUNT = 8  # in a message


class StaleStackError(InputError):
    """A stack's graph no longer matches its images."""


def find_traced_tiles(specimen: Specimen) -> list[int]:
    """List the indices of the tiles that are not excluded and are fully traced, by extraction or manually.

    A tile that is not extracted may contain only one drawn vessel, or may have been approved prematurely. It is
    included only if it is corrected and approved; in a stack with no extracted tile, either condition suffices.
    """
    records = [specimen.get_tile_record(tile_index) for tile_index in specimen.tiles]
    is_hand_traced = any(record.corrected for record in records) and not any(record.origin for record in records)
    traced_indices = []
    for tile_index, record in enumerate(records):
        is_approved = record.verdict == "approved"
        if record.origin:
            is_traced = True
        elif is_hand_traced:
            is_traced = record.corrected or is_approved
        else:
            is_traced = record.corrected and is_approved
        if is_traced and record.verdict != "excluded":
            traced_indices.append(tile_index)
    return traced_indices


def find_untraced_tiles(specimen: Specimen) -> list[int]:
    """List the indices of the tiles that are neither traced nor excluded."""
    traced_indices = set(find_traced_tiles(specimen))
    return [
        tile_index
        for tile_index in specimen.tiles
        if tile_index not in traced_indices and specimen.get_tile_record(tile_index).verdict != "excluded"
    ]


def find_staleness(specimen: Specimen, tile_indices: Sequence[int] | None = None) -> str | None:
    """Explain why the graph of `tile_indices`, by default all, doesn't match the images.

    Returns
    -------
    str or None
        The cause and the remedy; None if the graph matches, or the images are missing.
    """
    if specimen.record.superseded:
        return f"{specimen.name} is superseded: its images now belong to another stack."
    try:
        stale_indices = specimen.find_stale_tiles(tile_indices)
    except SourceNotFoundError:
        return None
    if not stale_indices:
        return None
    return (
        f"{specimen.name} is out of date: the pixels or positions of {_format_tiles(stale_indices)} have changed"
        f" since extraction. Extract again; corrections are kept.{_format_approval_advice(specimen, stale_indices)}"
    )


def find_incompleteness(specimen: Specimen, tile_indices: Sequence[int] | None = None) -> str | None:
    """Explain why the graph of `tile_indices`, by default all, is not a complete result for them.

    Returns
    -------
    str or None
        The cause and the remedy; None if the graph is complete and up to date.
    """
    # `find_staleness` is called first, because it may change the tile layout.
    staleness = find_staleness(specimen, tile_indices)
    if staleness:
        return staleness
    untraced_indices = _select_tiles(find_untraced_tiles(specimen), tile_indices)
    if untraced_indices:
        advice = _format_approval_advice(specimen, untraced_indices)
        if any(specimen.get_tile_record(tile_index).corrected for tile_index in untraced_indices):
            advice += " Approve a tile that you traced fully by hand."
        return (
            f"{specimen.name} is incomplete: {len(untraced_indices)} of its {len(specimen.tiles)} tiles are not"
            f" extracted ({_format_tiles(untraced_indices)}). Extract or exclude them.{advice}"
        )
    with suppress(InputError):  # the images are missing, or no vessel channel is selected
        vessel_channel = specimen.stack.find_channel_index(specimen.get_roles().get("vessels"))
        other_channels = [index for index in list_traced_channels(specimen, tile_indices) if index != vessel_channel]
        if other_channels:
            affected_indices = [
                tile_index
                for tile_index in _select_tiles(specimen.traced_tile_indices, tile_indices)
                if set(list_traced_channels(specimen, [tile_index])) - {vessel_channel}
            ]
            advice = _format_approval_advice(specimen, affected_indices)
            return (
                f"{specimen.name} was traced on {format_channels(specimen, other_channels)}, but its vessels are now"
                f" in {format_channels(specimen, [vessel_channel])}. Extract it again.{advice}"
            )
    return None


def list_traced_channels(specimen: Specimen, tile_indices: Sequence[int] | None = None) -> list[int]:
    """List the channels that `tile_indices`, by default all, were extracted from."""
    selected_indices = _select_tiles(specimen.traced_tile_indices, tile_indices)
    origins = [specimen.get_tile_record(tile_index).origin for tile_index in selected_indices]
    return sorted({origin.channel for origin in origins if origin})


def format_channels(specimen: Specimen, channels: Sequence[int]) -> str:
    """Return a label such as "channel 1 (CD31)", without the name if the images are missing."""
    try:
        return " + ".join(format_channel(specimen.stack, channel) for channel in channels)
    except (SourceNotFoundError, IndexError):
        return " + ".join(f"channel {channel}" for channel in channels)


def _select_tiles(candidate_indices: Sequence[int], tile_indices: Sequence[int] | None) -> list[int]:
    """Return the `candidate_indices` that are in `tile_indices`, or all of them if `tile_indices` is None."""
    if tile_indices is None:
        return list(candidate_indices)
    return sorted(set(candidate_indices) & set(tile_indices))


def _format_tiles(tile_indices: Sequence[int]) -> str:
    """Return a label such as "tiles 1, 4", numbered from 1."""
    noun = "tiles" if len(tile_indices) > 1 else "tile"
    tile_numbers = ", ".join(str(tile_index + 1) for tile_index in tile_indices[:MAX_LISTED_TILE_COUNT])
    suffix = " and more" if len(tile_indices) > MAX_LISTED_TILE_COUNT else ""
    return f"{noun} {tile_numbers}{suffix}"


def _format_approval_advice(specimen: Specimen, tile_indices: Sequence[int]) -> str:
    """Return a sentence to append if any of the tiles is approved, or else an empty string."""
    approved_indices = [index for index in tile_indices if specimen.get_tile_record(index).verdict == "approved"]
    if not approved_indices:
        return ""
    return f" Extraction skips approved tiles: first unapprove {_format_tiles(approved_indices)}."
