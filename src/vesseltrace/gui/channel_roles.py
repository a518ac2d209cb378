"""Read and store which channel of a stack shows the vessels, the tumour or the perfusion."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..errors import InputError
from ..image.channels import list_channel_choices

if TYPE_CHECKING:
    from ..project.specimen import Specimen


def get_role_channel(specimen: Specimen, role: str = "vessels") -> int | None:
    """Return the index of the channel that has `role` in `specimen`, or None."""
    choice = specimen.get_roles().get(role)
    if choice is None and role != "vessels":
        return None
    try:
        return specimen.stack.find_channel_index(choice)
    except InputError:
        return None


def update_role(specimen: Specimen, role: str, channel_index: int | None) -> bool:
    """Store `channel_index` for `role` if it differs from the current index, and return whether it was stored."""
    current_index = get_role_channel(specimen, role)
    # A project-level channel that is missing from this stack is still valid for the other stacks.
    lacks_channel = current_index is None and role in specimen.get_roles()
    if channel_index == current_index and not lacks_channel:
        return False
    store_role(specimen, role, channel_index, is_specimen_only=lacks_channel)
    return True


def store_role(specimen: Specimen, role: str, channel_index: int | None, is_specimen_only: bool) -> None:
    """Store the channel of `role` for the project or for one specimen.

    Parameters
    ----------
    specimen : Specimen
        The stack that `channel_index` refers to.
    role : str
        One of `CHANNEL_ROLES`.
    channel_index : int or None
        None means that no channel has the role.
    is_specimen_only : bool
        Whether to store it only for `specimen`. That is also done if `specimen` already overrides the role.
    """
    project = specimen.project
    choice = None if channel_index is None else list_channel_choices(specimen.stack)[channel_index]
    has_override = role in specimen.record.roles
    if is_specimen_only or has_override:
        if has_override or choice != project.settings.roles.get(role):
            specimen.update_record(roles=specimen.record.roles | {role: choice})
        return
    if role == "vessels" and role not in project.settings.roles:
        # Stacks that were traced without this setting are single-channel, so they get an override of None.
        for other_specimen in project.specimens:
            if other_specimen.traced_tile_indices and other_specimen is not specimen:
                other_specimen.update_record(roles={role: None} | other_specimen.record.roles)
    roles = project.settings.roles | {role: choice}
    project.configure(roles={name: value for name, value in roles.items() if value is not None})
