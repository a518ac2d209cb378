"""Shared utilities of the readers: lazy arrays over a file, and stacks from an array with labeled axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..image.grid import Region, Volume, get_region_shape
from ..image.stack import Stack, Tile

AXIS_LABELS = "MTCSZYX"
MAX_UNLABELED_CHANNELS = 5
RGB_COLORS = {"red": "#ff0000", "green": "#00ff00", "blue": "#0000ff"}


@dataclass(frozen=True)
class MemmapArray:
    """An uncompressed array in a file. It keeps no file handle open, since a mosaic may have thousands."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __post_init__(self) -> None:
        if self.offset + math.prod(self.shape) * self.dtype.itemsize > self.path.stat().st_size:
            raise make_truncation_error(self.path)

    def __getitem__(self, key: Region) -> np.ndarray:
        return np.array(np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[key])


@dataclass(frozen=True)
class PagedArray:
    """A lazy array that is read one page at a time, and is indexed with a slice for every axis.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype
    index_ndim : int
        The number of leading axes that index the pages.
    read_page : callable
        Takes a page's index and a slice for each remaining axis, and returns those values.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    index_ndim: int
    read_page: Callable[[tuple[int, ...], Region], np.ndarray]

    def __getitem__(self, key: Region) -> np.ndarray:
        pixels = np.empty(get_region_shape(key), self.dtype)
        for local_index in np.ndindex(pixels.shape[: self.index_ndim]):
            page_index = tuple(axis.start + offset for offset, axis in zip(local_index, key, strict=False))
            pixels[local_index] = self.read_page(page_index, key[self.index_ndim :])
        return pixels


def make_truncation_error(path: Path) -> InputError:
    """Return the error for a file that lacks some of its pixel data."""
    return InputError(f"{path} is truncated or corrupt: some of its planes are missing.")


def get_image_stem(path: Path) -> str:
    """Return the name of an image without its format's suffixes, such as .ome.tif or .nii.gz."""
    is_plain_directory = path.is_dir() and path.suffix.lower() != ".zarr"
    name = path.resolve().name if is_plain_directory else path.stem
    return name[:-4] if name.lower().endswith((".ome", ".nii")) else name


def format_color(red: float, green: float, blue: float) -> str:
    """Format components from 0 to 255 as "#rrggbb"."""
    return "#" + bytes(int(component) for component in (red, green, blue)).hex()


def build_stacks(
    path: Path,
    pixels: Volume,
    axes: str,
    spacing: Sequence[float | None] = (None, None, None),
    channel_names: Sequence[str | None] = (),
    colors: Sequence[str | None] = (),
) -> list[Stack]:
    """Wrap a lazy array with labeled axes as stacks.

    Parameters
    ----------
    path : Path
        The source, which names the stacks and appears in errors.
    pixels : Volume
        An array of any number of dimensions.
    axes : str
        A label for each axis: M (separate stacks), T, C, S (red, green and blue samples), Z, Y or X.
        M, T and C may repeat. The meaning of any other letter is inferred from the axis length.
    spacing : (3,) sequence of float or None
        The voxel size as (z, y, x) in µm.
    channel_names, colors : sequence of str or None
        Ignored unless there is one for each channel. Colors are "#rrggbb".

    Returns
    -------
    list of Stack
        One single-tile stack for each index along the M axes.
    """
    if len(axes) != len(pixels.shape):
        raise InputError(f"{path} is corrupt: it describes {len(axes)} axes, and has {len(pixels.shape)}.")
    labels, axes_ambiguity = _label_axes(axes, pixels.shape, path)
    if not math.prod(pixels.shape) or np.dtype(pixels.dtype).kind not in "buif":
        raise InputError(f"{path} contains no image, or one whose values are not real numbers.")
    axes_by_label = {label: [axis for axis in range(len(labels)) if labels[axis] == label] for label in AXIS_LABELS}
    axes_by_label["C"] += axes_by_label["S"]
    sizes = {label: [pixels.shape[axis] for axis in group] for label, group in axes_by_label.items()}
    sizes_by_label = {label: math.prod(axis_sizes) for label, axis_sizes in sizes.items()}
    spatial_axes = [axis for label in "ZYX" for axis in axes_by_label[label]]

    def read_region(field_index: int, time: int, channel: int, region: Region) -> np.ndarray:
        key = [slice(0, 1)] * len(labels)
        for label, flat_index in (("M", field_index), ("T", time), ("C", channel)):
            indices = np.unravel_index(flat_index, sizes[label] or [1])
            for axis, index in zip(axes_by_label[label], indices, strict=False):
                key[axis] = slice(int(index), int(index) + 1)
        for label, axis_range in zip("ZYX", region, strict=True):
            for axis in axes_by_label[label]:
                key[axis] = axis_range
        region_pixels = _read_pixels(path, pixels, tuple(key))
        return np.moveaxis(region_pixels, spatial_axes, range(len(spatial_axes))).reshape(get_region_shape(region))

    if sizes_by_label["S"] == len(RGB_COLORS):
        channel_names, colors = _expand_rgb_channels(channel_names, sizes_by_label["C"] // len(RGB_COLORS))
    name = get_image_stem(path)
    shape = (sizes_by_label["Z"], sizes_by_label["Y"], sizes_by_label["X"])
    return [
        Stack(
            name=name,
            tiles=(Tile(name, partial(read_region, field_index), shape),),
            dtype=np.dtype(pixels.dtype).newbyteorder("="),
            channels=_complete_channel_names(channel_names, sizes_by_label["C"]),
            partial_spacing=(spacing[0], spacing[1], spacing[2]),
            colors=tuple(colors) if len(colors) == sizes_by_label["C"] else (),
            times=sizes_by_label["T"],
            page_order=_get_page_order(labels, pixels.shape),
            axes_ambiguity=axes_ambiguity,
        )
        for field_index in range(sizes_by_label["M"])
    ]


def _read_pixels(path: Path, pixels: Volume, key: Region) -> np.ndarray:
    """Index `pixels`, and convert any decoding error into an `InputError`."""
    try:
        return np.asarray(pixels[key])
    except InputError:
        raise
    except Exception as error:  # each codec has its own exception types
        raise InputError(f"{path} is corrupt or missing: its pixels can't be read ({error}).") from error


def _expand_rgb_channels(names: Sequence[str | None], rgb_channel_count: int) -> tuple[list[str], list[str]]:
    """Return a name and a color for each sample of each RGB channel."""
    prefixes = names if len(names) == rgb_channel_count else [None] * rgb_channel_count
    sample_names = [f"{prefix or ''} {sample}".strip() for prefix in prefixes for sample in RGB_COLORS]
    return sample_names, list(RGB_COLORS.values()) * rgb_channel_count


def _complete_channel_names(names: Sequence[str | None], channel_count: int) -> tuple[str, ...]:
    """Fill in missing names, and append the channel index to duplicates."""
    if len(names) != channel_count:
        names = [None] * channel_count
    names = [name or f"channel {index}" for index, name in enumerate(names)]
    return tuple(f"{name} ({index})" if names.count(name) > 1 else str(name) for index, name in enumerate(names))


def _list_non_singleton_labels(labels: Sequence[str], shape: Sequence[int]) -> list[str]:
    """List the labels of the axes longer than 1, with samples counted as channels."""
    return [label.replace("S", "C") for label, size in zip(labels, shape, strict=True) if size > 1]


def _get_page_order(labels: Sequence[str], shape: Sequence[int]) -> str:
    """Return T, Z and C in stored order, with axes of length 1 last."""
    ordered_labels = [*_list_non_singleton_labels(labels, shape), *"TZC"]
    return "".join(dict.fromkeys(label for label in ordered_labels if label in "TZC"))


def _label_axes(axes: str, shape: Sequence[int], path: Path) -> tuple[list[str], str]:
    """Infer the labels of unlabeled axes. Return all labels and the cause of any ambiguity ("" if there is none)."""
    labels = [label if label in AXIS_LABELS else "?" for label in axes]
    unlabeled_axes = [axis for axis, label in enumerate(labels) if label == "?" and shape[axis] > 1]
    unlabeled_axes.sort(key=lambda axis: -shape[axis])
    sizes = [shape[axis] for axis in unlabeled_axes]
    if unlabeled_axes and "Z" not in labels and (len(sizes) == 1 or sizes[1] <= MAX_UNLABELED_CHANNELS < sizes[0]):
        labels[unlabeled_axes.pop(0)] = "Z"
    if unlabeled_axes and "Z" in labels and shape[unlabeled_axes[0]] <= MAX_UNLABELED_CHANNELS:
        labels[unlabeled_axes.pop(0)] = "C"
    if not unlabeled_axes:
        return labels, ""

    ambiguity = f"does not specify which axes of its shape {tuple(shape)} are planes, channels and time points"
    used_labels = _list_non_singleton_labels(labels, shape)
    free_labels = [label for label in "ZCT" if label not in used_labels]
    if len(unlabeled_axes) > len(free_labels):
        raise InputError(f"{path} {ambiguity}. Save it from Fiji as a hyperstack, or as OME-TIFF.")
    for axis, label in zip(unlabeled_axes, free_labels, strict=False):
        labels = [
            "?" if existing_label == label else existing_label for existing_label in labels
        ]  # an axis of length 1 may have had the label
        labels[axis] = label
    return labels, ambiguity
