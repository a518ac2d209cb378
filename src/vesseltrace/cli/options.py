"""The options that several commands share."""

from typing import Annotated, Any

from typer import Option

FloatTriple = tuple[float, float, float]

VesselChannelOption = Annotated[str | None, Option(help="The vessels' channel: its name, or its number from 0.")]
RoleChannelOption = Annotated[str | None, Option(help="The channel with this role: its name, or its number from 0.")]
SpacingOption = Annotated[
    FloatTriple | None, Option(metavar="Z Y X", help="The voxel size in µm, instead of the file's.")
]
AxesOption = Annotated[
    str | None,
    Option(help="The files' axes in stored order, overriding their metadata: ZYX, or ZC2YX for 2 channels."),
]
ForegroundOption = Annotated[
    str | None, Option(metavar="VALUES", help='The mask values that are vessel, such as 2, or 1,3, or ">127".')
]
InputUnitsOption = Annotated[str | None, Option(help="voxel or um, for SWC files that don't state it.")]
SeedOption = Annotated[int, Option(min=0)]


def select_specified(**options: Any) -> dict[str, Any]:
    """Return the `options` whose value is not None."""
    return {name: value for name, value in options.items() if value is not None}
