"""Convert an ambiguous channel or voxel size to a prompt whose answer is stored before the action is retried."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..errors import AmbiguousInputError
from ..image.channels import ChannelChoiceError
from ..image.grid import validate_spacing
from ..project.spacing import SpacingChoiceError
from .channel_roles import store_role
from .layers.layer_volume import RGB_NAMES, LayerVolume
from .session import Callback, Session
from .tasks import BackgroundTask, Question

if TYPE_CHECKING:
    from ..project.specimen import Specimen

ALL_COLORS = "all colours"
NO_CHANNEL = "it has no such channel"


def ask_for_layer_channel(
    task: BackgroundTask, layer_volume: LayerVolume, axes: Sequence[int], on_selected: Callable[[LayerVolume], Any]
) -> None:
    """Prompt for the vessels' index along each of `axes`, and for an RGB layer's component. Then call `on_selected`."""
    layer = layer_volume.layer

    def select_index(answer: str) -> None:
        selected_volume = replace(layer_volume, index=layer_volume.index | {axes[0]: int(answer)})
        ask_for_layer_channel(task, selected_volume, axes[1:], on_selected)

    def select_color(answer: str) -> None:
        rgb_index = None if answer == ALL_COLORS else RGB_NAMES.index(answer)
        on_selected(replace(layer_volume, rgb_index=rgb_index))

    if axes:
        shape = layer.level_shapes[0]
        z_axis = layer_volume.axes[0]
        channel_axis = axes[0]
        text = (
            f"{layer.name} has {shape[z_axis]} planes along axis {z_axis}, and {shape[channel_axis]} channels"
            f" or time points along axis {channel_axis}. Which index along axis {channel_axis} shows the vessels?"
        )
        task.ask_question(Question(text, [str(index) for index in range(shape[channel_axis])], select_index))
    elif getattr(layer, "rgb", False):
        text = f"{layer.name} is an RGB image. Which colour shows the vessels?"
        task.ask_question(Question(text, [*RGB_NAMES, ALL_COLORS], select_color))
    else:
        on_selected(layer_volume)


def build_question(session: Session, errors: Sequence[AmbiguousInputError], retry: Callback) -> Question | None:
    """Return the question that resolves the first of `errors`, or None if the session cannot store its answer.

    The selected channel also applies to the stacks of the other `errors` that have the same channel names.
    """
    error = errors[0]
    if isinstance(error, SpacingChoiceError):
        return _build_spacing_question(session, error, retry)
    if isinstance(error, ChannelChoiceError) and error.specimen:
        specimens = [
            other_error.specimen
            for other_error in errors
            if isinstance(other_error, ChannelChoiceError)
            and other_error.specimen
            and (other_error.role, other_error.stack.channels) == (error.role, error.stack.channels)
        ]
        return _build_channel_question(session, error, list(dict.fromkeys(specimens)), retry)
    return None


def _build_spacing_question(session: Session, error: SpacingChoiceError, retry: Callback) -> Question:
    def store_spacing(answer: str) -> None:
        sizes = [size.strip(",").replace(",", ".") for size in answer.split()]
        error.specimen.set_spacing(validate_spacing(sizes))
        session.reload_tile(retry)

    return Question(f"{error} What is it, as z y x in µm?", error.suggestions, store_spacing, is_editable=True)


def _build_channel_question(
    session: Session, error: ChannelChoiceError, specimens: list[Specimen], retry: Callback
) -> Question:
    channel_names = [name.strip() for name in error.stack.channels]  # answers are stripped

    def store_channel(answer: str) -> None:
        channel_index = None if answer == NO_CHANNEL else channel_names.index(answer)
        for specimen in specimens:
            has_project_choice = error.role in specimen.project.settings.roles
            store_role(specimen, error.role, channel_index, is_specimen_only=has_project_choice)
        session.reload_tile(retry)

    suggestions = channel_names if error.role == "vessels" else [*channel_names, NO_CHANNEL]
    return Question(str(error), suggestions, store_channel)
