"""Read a result and its ground truth from files, align them, and score them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..errors import AmbiguousInputError, InputError
from ..graph.graph import Graph
from ..image.channels import format_channel, select_channel
from ..image.grid import Spacing, Volume, validate_spacing
from ..image.stack import Stack
from ..io.mask_axes import remove_channel_axis
from ..io.open import open_stack
from ..io.swc import read_swc, read_swc_header
from ..pipeline import extract
from .alignment import (
    LatticeTransform,
    Result,
    Truth,
    align_graphs,
    align_masks,
    clear_mask_outside,
    crop_centerlines,
    find_lattice_transform,
)
from .evaluation import Evaluation, evaluate, load_mask, load_result_mask

SPACING_RELATIVE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Comparison:
    """The options for scoring pairs of SWC files or masks. Call it with the paths of a result and its truth.

    Parameters
    ----------
    spacing : (z, y, x), optional
        The voxel size in µm along the result's axes. By default, that of the files.
    units : {"voxel", "um"}, optional
        The units of SWC files that don't state them.
    model : str, optional
        With a model, each result is an image that is traced first.
    channel : str, optional
        The name or index of the vessel channel in a multichannel file.
    tolerance, partial, walls, foreground, result_foreground
        See `evaluate`.
    ignore_positions : bool
        Compare by voxel index, not at the positions that the files state.
    axes : str, optional
        It overrides the files' axes. With a `model`, the truth has no channel axis.

    Attributes
    ----------
    channel_labels : dict of Path to str
        The channel that was read from each multichannel file so far.
    """

    spacing: Spacing | None = None
    units: str | None = None
    model: str | None = None
    channel: str | None = None
    tolerance: float | None = None
    partial: bool = False
    walls: bool = False
    foreground: str | None = None
    result_foreground: str | None = None
    ignore_positions: bool = False
    axes: str | None = None
    channel_labels: dict[Path | None, str] = field(default_factory=dict, init=False, repr=False, compare=False)
    _earlier_stacks: list[Stack] = field(default_factory=list, init=False, repr=False, compare=False)

    def __call__(self, result_path: Path, truth_path: Path) -> Evaluation:
        true_axes = remove_channel_axis(self.axes) if self.model else self.axes
        result_stack = _open_single_stack(result_path, self.axes)
        true_stack = _open_single_stack(truth_path, true_axes)
        if self.model and not result_stack:
            raise InputError(f"With --model, give an image to trace instead of {result_path}.")
        with _prefix_errors(f"{result_path} against {truth_path}"):
            transform = None
            if result_stack and true_stack and not self.ignore_positions:
                transform = find_lattice_transform(result_stack, true_stack)
            spacing = self.spacing or _get_stated_spacing(result_stack, true_stack, transform)
            truth = self._read_truth(truth_path, true_stack, spacing)
            result = self._read_result(result_path, result_stack, spacing)

            if transform and result_stack and isinstance(truth, np.ndarray):
                result, truth = align_masks(result, result_stack.shape, truth, transform)
            elif not self.ignore_positions:
                result_offset_um = None if result_stack else _read_swc_offset(result_path, spacing)
                true_offset_um = None if true_stack else _read_swc_offset(truth_path, spacing)
                aligned_result, aligned_truth = align_graphs(result, truth, result_offset_um, true_offset_um, spacing)
                traced_boxes = [
                    _read_traced_box(result_path, result, aligned_result, spacing),
                    _read_traced_box(truth_path, truth, aligned_truth, spacing),
                ]
                result, truth = self._crop_to_boxes(aligned_result, aligned_truth, traced_boxes, spacing)
            return evaluate(result, truth, spacing, tolerance=self.tolerance, partial=self.partial, walls=self.walls)

    def _crop_to_boxes(
        self, result: Result, truth: Truth, boxes: list[np.ndarray | None], spacing: Spacing | None
    ) -> tuple[Result, Truth]:
        """Remove the vessels outside any of the (2, 3) `boxes` in µm that are not None."""
        for box in boxes:
            if box is None:
                continue
            result = crop_centerlines(result, box, spacing)
            if self.partial and isinstance(truth, np.ndarray):
                truth = clear_mask_outside(truth, box, spacing)
            else:
                truth = crop_centerlines(truth, box, spacing)
        return result, truth

    def _read_truth(self, path: Path, stack: Stack | None, spacing: Spacing | None) -> Truth:
        if not stack:
            return read_swc(path, self.units, spacing)
        return load_mask(self._select_channel(stack), self.foreground)

    def _read_result(self, path: Path, stack: Stack | None, spacing: Spacing | None) -> Result:
        if not stack:
            return read_swc(path, self.units, spacing)
        if self.model:
            return extract(self._select_channel(stack), spacing, self.model)
        return load_result_mask(self._select_channel(stack), self.result_foreground)

    def _select_channel(self, stack: Stack) -> Volume:
        """Return the vessel channel, validating that a channel index refers to the same stain in all files."""
        is_multichannel = len(stack.channels) > 1
        choice = self.channel if is_multichannel else None
        channel_index = select_channel(stack, "vessels", choice, self._earlier_stacks)
        self._earlier_stacks.append(stack)
        if is_multichannel:
            self.channel_labels[stack.path] = format_channel(stack, channel_index)
        return stack.channel(channel_index)


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    """Prefix the message of an `InputError`, keeping its type."""
    try:
        yield
    except InputError as error:
        error.args = (f"{prefix}: {error}",)
        raise


def _open_single_stack(path: Path, axes: str | None) -> Stack | None:
    """Open an image or a mask, or return None for an SWC file."""
    if path.suffix.lower() == ".swc":
        return None
    stack = open_stack(path, axes=axes)
    if stack.scenes * stack.times > 1:
        raise InputError(f"{path} contains several scenes or time points. Save one as a separate file.")
    return stack


def _get_stated_spacing(
    result: Stack | None, truth: Stack | None, transform: LatticeTransform | None
) -> Spacing | None:
    """Return the voxel size that the images state, along the result's axes, or None if there are no images."""
    result_spacing = result.spacing if result else None
    true_spacing = truth.spacing if truth else None
    if true_spacing and transform:
        true_spacing = validate_spacing([true_spacing[axis] for axis in transform.axis_order])
    if result_spacing and true_spacing and not np.allclose(result_spacing, true_spacing, SPACING_RELATIVE_TOLERANCE):
        raise InputError(
            f"They differ in voxel size: {result_spacing} and {true_spacing} µm. Specify it: --spacing Z Y X, in µm."
        )
    spacing = result_spacing or true_spacing
    stack = result or truth
    if stack and not spacing:
        cause = f": {stack.spacing_ambiguity}" if stack.spacing_ambiguity else ""
        suggestions = tuple(" ".join(f"{size:.7g}" for size in sizes) for sizes in stack.spacing_suggestions)
        message = f"{stack.name} doesn't give its voxel size{cause}. Add --spacing Z Y X, in µm."
        raise AmbiguousInputError(message, "spacing", suggestions)
    return spacing


def _read_traced_box(
    path: Path, original_result: Result, aligned_result: Result, spacing: Spacing | None
) -> np.ndarray | None:
    """Return the (2, 3) box in µm of a tile's SWC file, in the coordinates of `aligned_result`, or else None.

    The tile's images and masks also have a margin, whose vessels are not in its SWC file.
    """
    if not (isinstance(original_result, Graph) and isinstance(aligned_result, Graph) and len(original_result)):
        return None
    header = read_swc_header(path)
    bounds = header.get("traced_yx", [])
    if len(bounds) != 4 or not all(bound.isdecimal() for bound in bounds):
        return None
    y_start, y_stop, x_start, x_stop = map(int, bounds)
    box_voxels = np.array([[-np.inf, y_start, x_start], [np.inf, y_stop, x_stop]]) - 0.5
    translation_um = aligned_result.positions[0] - original_result.positions[0]
    return box_voxels * validate_spacing(spacing or header.get("voxel_um_zyx")) + translation_um


def _read_swc_offset(path: Path, spacing: Spacing | None) -> np.ndarray | None:
    """Return the position in its stack of an SWC file's origin, z, y, x in µm, if the file states it."""
    header = read_swc_header(path)
    origin = header.get("origin_voxels_zyx")
    if origin is None:
        return None
    if len(origin) != 3 or not all(value.isdecimal() for value in origin):
        raise InputError(f"{path} is corrupt: its origin must be three integers, got {' '.join(origin)}.")
    return np.array(origin, float) * validate_spacing(spacing or header.get("voxel_um_zyx"))
