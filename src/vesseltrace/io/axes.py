"""Detection of mislabeled axes, and the `axes` override that relabels them."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import AmbiguousInputError, InputError
from ..image.grid import Region
from ..image.stack import Stack, Tile
from .axes_scope import AxesScope
from .format_detection import detect_format, is_image_directory
from .frame_persistence import measure_persistence
from .lazy_arrays import PagedArray, build_stacks

ACQUISITION_FORMATS = ("czi", "lif", "nd2", "oif", "oir")  # written only by microscopes, whose labels are trusted
MAX_NUMBERED_CHANNELS = 5  # more channels than this, with only default names, may be planes
MIN_HEIGHT_FOR_CHANNELS_LAST = 32  # pixels; a smaller image may really be a few pixels wide
MIN_Z_STEP_UM = 0.01  # smaller steps, and exactly 1, are placeholders in single-plane files
# The correlation of distant frames over that of consecutive frames is near 1 in a time series, and near 0 in depth.
MIN_PERSISTENCE = 0.4
MIN_PERSISTENCE_WITH_Z_STEP = 0.8


def resolve_axes(
    stacks: Sequence[Stack], scope: AxesScope, resolved: Collection[Stack] = (), skip_incompatible: bool = False
) -> list[Stack]:
    """Apply the `axes` override, or without one verify that no stack's axes are ambiguous.

    Parameters
    ----------
    stacks : sequence of Stack
        The scenes of a file, or the stacks of a directory.
    scope : AxesScope
        The override, and the stacks that it applies to.
    resolved : collection of Stack
        The subset of `stacks` to return unchanged.
    skip_incompatible : bool
        Whether an unambiguous stack that is incompatible with `axes` is returned unchanged.

    Raises
    ------
    AmbiguousInputError
        If `axes` is None and a stack is ambiguous, or if `axes` is incompatible with the shape of a stack.
    """
    ambiguous_stacks = set()
    for stack in stacks:
        if stack not in resolved and (ambiguity_error := _find_ambiguity(stack)):
            scope.record_ambiguity(_get_labels(stack), ambiguity_error)
            ambiguous_stacks.add(stack)

    def resolve_stack(stack: Stack) -> list[Stack]:
        axes = scope.axes if stack in ambiguous_stacks else scope.get_axes(_get_labels(stack))
        if axes is None or stack in resolved:
            return [stack]
        if stack in ambiguous_stacks:
            return override_axes(stack, axes)
        if scope.ambiguous_keys:
            return _override_axes_if_plausible(stack, axes)
        # Planes from separate files have no stored order, so another order of the same letters swaps nothing.
        is_assembled = stack.path is not None and is_image_directory(stack.path)
        if is_assembled and sorted(axes.upper()) == sorted(_get_labels(stack)):
            return [stack]
        try:
            return override_axes(stack, axes)
        except AmbiguousInputError:
            if not skip_incompatible:
                raise
            return [stack]

    return [scene for stack in stacks for scene in resolve_stack(stack)]


def _override_axes_if_plausible(stack: Stack, axes: str) -> list[Stack]:
    """Apply the `axes` of another stack, unless the axes of `stack` are trusted or it would gain excess channels."""
    if _has_trusted_axes(stack):
        return [stack]
    scenes = override_axes(stack, axes)
    has_excess_channels = len(scenes[0].channels) > max(scenes[0].tiles[0].shape[0], len(stack.channels))
    return [stack] if has_excess_channels else scenes


def format_axes(stack: Stack) -> str:
    """Format the axes with their sizes in stored order, such as "Z30 C2 Y X". The result is a valid `axes`."""
    return " ".join([*(f"{label}{size}" for label, size in _get_page_axes(stack).items()), "Y", "X"])


def override_axes(stack: Stack, axes: str) -> list[Stack]:
    """Relabel the axes of `stack`.

    Parameters
    ----------
    stack : Stack
        The stack with the axes that its file declares.
    axes : str
        A letter for each axis longer than 1, in stored order: Z (planes), C (channels), T (time points),
        M (separate stacks), Y and X. To regroup the pages, add the size after all letters or all but one: "ZC2YX".

    Returns
    -------
    list of Stack
        One stack for each index along M.
    """
    labels, page_shape = _parse_axes(stack, axes)
    page_axes = _get_page_axes(stack)
    new_page_axes = {label: size for label, size in zip(labels, page_shape, strict=False) if size > 1}
    has_same_rows = labels.endswith("YX")
    if has_same_rows and list(new_page_axes.items()) == list(page_axes.items()):
        return [replace(stack, axes_ambiguity="")]
    has_equal_depths = len({tile.shape[0] for tile in stack.tiles}) == 1
    if len(stack.tiles) > 1 and not (has_same_rows and has_equal_depths):
        raise InputError(f"axes '{axes}' can't be applied to the tiles of the mosaic {stack.name}.")

    z_step = stack.partial_spacing[0] if "Z" in page_axes or _has_z_step(stack) else None
    spacing = (z_step, *stack.partial_spacing[1:]) if has_same_rows else (None, None, None)
    has_same_channels = _get_stride_and_size(page_axes, "C") == _get_stride_and_size(new_page_axes, "C")
    channel_names = stack.channels if has_same_channels else ()
    colors = stack.colors if has_same_channels else ()
    path = stack.path or Path(stack.name)
    stacks_by_tile = [
        build_stacks(path, _view_pages(stack, tile, page_shape), labels, spacing, channel_names, colors)
        for tile in stack.tiles
    ]
    return [
        _assemble_scene(stack, fields, labels, scene_index)
        for scene_index, fields in enumerate(zip(*stacks_by_tile, strict=True))
    ]


def _assemble_scene(original_stack: Stack, fields: Sequence[Stack], labels: str, scene_index: int) -> Stack:
    """Combine the relabeled `fields`, one for each tile of `original_stack`, with the metadata that still applies."""
    tiles = tuple(
        replace(field.tiles[0], name=tile.name, origin=(0, *tile.origin[1:]))
        for field, tile in zip(fields, original_stack.tiles, strict=True)
    )
    scene = replace(fields[0], tiles=tiles, path=original_stack.path, source_files=original_stack.source_files)
    if "M" in labels:
        scene = replace(scene, name=f"{original_stack.name} scene {scene_index}", stage=None)
    else:
        scene = replace(scene, name=original_stack.name, stage=original_stack.stage)
    if not labels.endswith("YX"):
        return scene
    return replace(
        scene,
        spacing_ambiguity=original_stack.spacing_ambiguity,
        spacing_suggestions=original_stack.spacing_suggestions,
    )


def _get_page_axes(stack: Stack) -> dict[str, int]:
    """Return the sizes of the axes longer than 1, other than Y and X, in stored order."""
    sizes = {"T": stack.times, "Z": stack.tiles[0].shape[0], "C": len(stack.channels)}
    return {label: sizes[label] for label in dict.fromkeys(stack.page_order + "TZC") if sizes.get(label, 1) > 1}


def _get_labels(stack: Stack) -> str:
    return "".join(_get_page_axes(stack)) + "YX"


def _get_stride_and_size(page_axes: dict[str, int], label: str) -> tuple[int, int]:
    """Return the number of pages between consecutive indices of an axis, and its size."""
    if page_axes.get(label, 1) == 1:
        return 0, 1
    inner_sizes = list(page_axes.values())[list(page_axes).index(label) + 1 :]
    return math.prod(inner_sizes), page_axes[label]


def _parse_axes(stack: Stack, axes: str) -> tuple[str, tuple[int, ...]]:
    """Parse `axes` into its letters and the sizes of all but its last two axes."""
    text = re.sub(r"[\s,=:]", "", axes.upper())
    terms = re.findall(r"([MTZCYX])([0-9]{0,9})", text)
    labels = "".join(label for label, _ in terms)
    is_fully_parsed = "".join(label + size for label, size in terms) == text
    has_duplicates = len(set(labels)) < len(labels)
    if not is_fully_parsed or has_duplicates or "Y" not in labels or "X" not in labels:
        raise InputError(
            f"axes must have Y and X, and each of Z, C, T and M at most once, as in ZYX or ZC2YX, got {axes!r}."
        )
    stored_shape = tuple(_get_page_axes(stack).values())
    page_count = math.prod(stored_shape)
    sizes = [int(size) if size else None for _, size in terms[:-2]]
    stated_product = math.prod(size for size in sizes if size is not None)
    if page_count == 1 or (len(sizes) == len(stored_shape) and sizes.count(None) > 1):
        inferred_sizes: Sequence[int] = stored_shape or [1] * len(sizes)
    else:
        # A single letter never merges two stored axes: channels would be traced as planes.
        can_infer = sizes.count(None) == 1 and (len(sizes) > 1 or len(stored_shape) == 1)
        inferred_sizes = [page_count // stated_product if can_infer and stated_product else 0] * len(sizes)
    page_shape = tuple(inferred if size is None else size for size, inferred in zip(sizes, inferred_sizes, strict=True))
    image_sizes = zip(terms[-2:], stack.tiles[0].shape[1:], strict=True)
    has_wrong_image_size = any(size and int(size) != actual_size for (_, size), actual_size in image_sizes)
    if math.prod(page_shape) != page_count or has_wrong_image_size:
        raise AmbiguousInputError(
            f"axes '{axes}' does not fit {stack.name}, which has {page_count} images stored as {format_axes(stack)}."
            " Specify a letter for each of those axes, or add sizes, as in ZC2YX for planes of 2 channels.",
            "axes",
            _suggest_axes(stack),
        )
    return labels, page_shape


def _view_pages(stack: Stack, tile: Tile, page_shape: tuple[int, ...]) -> PagedArray:
    """Return the pages of `tile`, in stored order, as a lazy array of shape (*page_shape, Y, X)."""
    page_axes = _get_page_axes(stack)

    def read_page(index: tuple[int, ...], region: Region) -> np.ndarray:
        page_index = np.ravel_multi_index((0, *index), (1, *page_shape))
        _, *stored_index = np.unravel_index(page_index, (1, *page_axes.values()))
        indices = dict(zip(page_axes, map(int, stored_index), strict=True))
        time, channel, z = (indices.get(label, 0) for label in "TCZ")
        return tile.read(time, channel, (slice(z, z + 1), *region))[0]

    return PagedArray((*page_shape, *tile.shape[1:]), stack.dtype, len(page_shape), read_page)


def _suggest_axes(stack: Stack) -> tuple[str, ...]:
    """Return the most likely correction, usually with the longest axis as Z, followed by the declared labels."""
    page_axes = _get_page_axes(stack)
    labels = _get_labels(stack)
    longest_label = max(page_axes, key=page_axes.__getitem__, default="Z")
    swapped_labels = labels.translate(str.maketrans(longest_label + "Z", "Z" + longest_label))
    if _may_have_channels_last(stack):
        return "ZYXC", labels
    return tuple(dict.fromkeys([swapped_labels, labels]))


def _may_have_channels_last(stack: Stack) -> bool:
    """Return whether `stack` has the shape of a (Z, Y, X, C) array whose last axis was read as X."""
    _, height, width = stack.tiles[0].shape
    is_narrow = 1 < width <= MAX_NUMBERED_CHANNELS and height >= MIN_HEIGHT_FOR_CHANNELS_LAST
    return is_narrow and len(_get_page_axes(stack)) == 2


def _find_ambiguity(stack: Stack) -> AmbiguousInputError | None:
    """Return the error to raise if the declared axes of `stack` may be wrong."""
    depth = stack.tiles[0].shape[0]
    channel_count = len(stack.channels)
    has_numbered_channels = len({re.sub(r"\d+", "", name) for name in stack.channels}) == 1
    if stack.axes_ambiguity:
        cause = stack.axes_ambiguity
    elif _has_trusted_axes(stack):
        return None
    elif _may_have_channels_last(stack):
        cause = f"is only {stack.tiles[0].shape[2]} pixels wide, so its last axis may be channels"
    elif has_numbered_channels and channel_count > max(depth, MAX_NUMBERED_CHANNELS):
        cause = f"has {channel_count} unnamed channels and a depth of {depth}, so the channels may be planes"
    elif depth == 1 < stack.times and (evidence := _find_depth_evidence(stack)):
        cause = f"has {stack.times} time points of one plane but {evidence}, so the time points may be planes"
    else:
        return None
    suggestions = _suggest_axes(stack)
    is_file = stack.path is not None and stack.path.is_file()
    return AmbiguousInputError(
        f"{stack.path if is_file else stack.name} {cause}. It is stored as {format_axes(stack)}."
        f" Specify axes (--axes) as {' or '.join(suggestions)}, with Z for planes, C for channels and T for time.",
        "axes",
        suggestions,
    )


def _has_trusted_axes(stack: Stack) -> bool:
    return stack.has_acquisition_axes or (stack.path is not None and detect_format(stack.path) in ACQUISITION_FORMATS)


def _has_z_step(stack: Stack) -> bool:
    z_step = stack.partial_spacing[0] or 0
    return z_step >= MIN_Z_STEP_UM and z_step != 1


def _find_depth_evidence(stack: Stack) -> str:
    """Return the evidence that the single-plane time points of `stack` are z planes, or "" if there is none."""
    persistence = measure_persistence(stack)
    if _has_z_step(stack) and (persistence is None or persistence < MIN_PERSISTENCE_WITH_Z_STEP):
        return f"a z step of {stack.partial_spacing[0]:g} µm"
    if persistence is not None and persistence < MIN_PERSISTENCE:
        return "they show different structures"
    return ""
