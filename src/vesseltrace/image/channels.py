"""Name a stack's channels, and select the channel of each role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import AmbiguousInputError, InputError
from .stack import Stack

ROLE_KEYWORDS = {"vessels": ("endothel", "vessel", "cd31"), "tumour": ("tumo",), "perfusion": ("perfus", "dextran")}
PLACEHOLDER_NAME = re.compile(r"channel[\W\d_]*", re.IGNORECASE)


class ChannelChoiceError(AmbiguousInputError):
    """The user must select the channel that has `role` in `stack`."""

    def __init__(self, message: str, stack: Stack, role: str, likely_name: str = "") -> None:
        parameter = "channel" if role == "vessels" else f"{role}_channel"
        suggestions = sorted(map(str, list_channel_choices(stack)), key=lambda choice: choice != likely_name)
        super().__init__(message, parameter, tuple(suggestions))
        self.stack = stack
        self.role = role
        self.specimen: Any = None  # the `Specimen`, if the stack belongs to a project


def list_channel_choices(stack: Stack) -> list[int | str]:
    """Return the value that selects each channel: its name, or its index if the name identifies no stain."""
    index_texts = {str(index) for index in range(len(stack.channels))}
    return [
        index if PLACEHOLDER_NAME.fullmatch(name) or name.strip() in index_texts else name
        for index, name in enumerate(stack.channels)
    ]


def format_channel(stack: Stack, channel_index: int) -> str:
    """Return a label such as "channel 1 (CD31)"."""
    choice = list_channel_choices(stack)[channel_index]
    return f"channel {channel_index}" if isinstance(choice, int) else f"channel {channel_index} ({choice})"


def format_roles(stack: Stack, channel_indices: Mapping[str, int]) -> str:
    """Return a label such as "vessels in channel 1 (CD31), perfusion in channel 0"."""
    return ", ".join(f"{role} in {format_channel(stack, index)}" for role, index in channel_indices.items())


def infer_roles(channel_names: Sequence[str]) -> dict[str, int | str]:
    """Map each role to a channel name, if its keywords match exactly one name and that name matches no other role."""
    matches = {
        role: [name for name in channel_names if any(keyword in name.lower() for keyword in keywords)]
        for role, keywords in ROLE_KEYWORDS.items()
    }
    matched_names = [name for names in matches.values() for name in names]
    return {role: names[0] for role, names in matches.items() if len(names) == 1 and matched_names.count(names[0]) == 1}


def select_channel(stack: Stack, role: str, choice: int | str | None, references: Iterable[Stack] = ()) -> int:
    """Return the index of the channel that `choice` selects for `role`.

    Parameters
    ----------
    stack : Stack
        The stack whose channel is selected.
    role : str
        "vessels", "tumour" or "perfusion".
    choice : int, str or None
        A channel's name or index. None is valid only for a stack with one channel.
    references : iterable of Stack
        The stacks that `choice` was applied to before. It is consumed only as far as needed.

    Raises
    ------
    ChannelChoiceError
        If `choice` matches no single channel, or is an index whose channel has another name in the first
        reference that names it.
    """
    try:
        index = stack.find_channel_index(choice)
    except InputError as error:
        advice = "" if choice is None else f" Select its {role} channel."
        raise ChannelChoiceError(f"{error}{advice}", stack, role) from error
    name = list_channel_choices(stack)[index]
    if str(choice).strip() != str(index) or isinstance(name, int) or len(stack.channels) == 1:
        return index
    for reference in references:
        if len(reference.channels) <= max(index, 1):
            continue
        reference_name = list_channel_choices(reference)[index]
        if isinstance(reference_name, int):
            continue
        if reference_name.strip().casefold() == name.strip().casefold():
            break
        raise ChannelChoiceError(
            f"Channel {index} is '{reference_name}' in {reference.name} but '{name}' in {stack.name}."
            f" Select the {role} channel of {stack.name} by name.",
            stack,
            role,
            reference_name,
        )
    return index
