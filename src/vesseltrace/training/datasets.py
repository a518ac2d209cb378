"""Read a directory of images, each with a mask, painted labels or an SWC file of the same name."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import AmbiguousInputError, InputError
from ..image.grid import LazyVolume, Spacing, validate_spacing
from ..image.stack import Stack
from ..image.volume import Foreground
from ..io.file_names import FileIndex
from ..io.format_detection import detect_format, translate_read_errors
from ..io.mask_axes import remove_channel_axis
from ..io.open import open_stack
from ..io.spreadsheets import read_sheet
from ..io.swc import read_swc, read_swc_header
from .annotation import Annotation, convert_mask_to_labels

FILE_NAME_PATTERN = re.compile(
    r"(?P<name>.*?)(?:[._ -]+(?P<kind>mask|label|image)s?)?(?:\.ome|\.nii)?(?P<suffix>\.\w+)?", re.I | re.S
)
VOXEL_SIZE_SHEET_PATTERN = re.compile(r"voxel[ _-]?sizes?\.(csv|tsv|txt|xlsx)", re.IGNORECASE)
VOXEL_SIZE_COLUMNS = {"file": "(file|image|stack)(name)?|name"} | {axis: f"{axis}(in)?[uμ]m" for axis in "zyx"}


def read_labeled_directory(
    directory: Path,
    channels: Sequence[str] = ("vessels",),
    roles: Mapping[str, int | str] | None = None,
    spacing: Spacing | Mapping[str, Spacing] | None = None,
    units: str | None = None,
    foreground: Foreground | None = None,
    select_channels: Callable[[Stack], list[int]] | None = None,
    axes: str | None = None,
) -> list[Annotation]:
    """Read every labeled image in `directory`, sorted by name.

    Parameters
    ----------
    directory : Path
        Contains NAME.tif and NAME.mask.tif, NAME.swc or NAME.labels.tif. A mask or SWC file has all the vessels.
    channels, roles
        The model's inputs, and the channel that has each role: see `Stack.find_model_channels`.
    spacing : (z, y, x) in µm, or a mapping of NAME to that, optional
        By default from voxel_sizes.csv in the directory, or else from each image.
    units : str, optional
        The coordinate units of the SWC files.
    foreground : str, optional
        The vessels' values in the masks: see `infer_mask_rule`.
    select_channels : callable, optional
        Returns a stack's channel indices, instead of `channels` and `roles`.
    axes : str, optional
        Overrides the images' axes: see `open_stack`. Their labels have the same axes without C.

    Returns
    -------
    list of Annotation
    """
    files_by_name = _group_files(directory)
    if spacing is None:
        image_paths = {name: str(files["image"]) for name, files in files_by_name.items() if "image" in files}
        spacing = _read_voxel_sizes(directory, image_paths)
    annotations = []
    for name, files in files_by_name.items():
        if set(files) == {"image"}:
            continue
        _validate_file_group(name, files)
        stack = open_stack(files["image"], axes=axes)
        stated_spacing = spacing.get(name) if isinstance(spacing, Mapping) else spacing
        stack_spacing = stated_spacing or stack.spacing
        if not stack_spacing:
            raise AmbiguousInputError(
                f"{files['image']} doesn't give its voxel size. Add --spacing Z Y X, in µm, or save voxel_sizes.csv"
                " in its directory, with the columns file, z, y and x.",
                "spacing",
            )
        labels = None
        if "mask" in files:
            labels = read_mask_labels(files["mask"], foreground, remove_channel_axis(axes))
        elif "label" in files:
            labels = open_stack(files["label"], axes=remove_channel_axis(axes)).channel()
        channel_indices = (
            select_channels(stack) if select_channels else stack.find_model_channels(channels, roles or {})
        )
        annotation = Annotation([stack.channel(index) for index in channel_indices], stack_spacing, labels, name=name)
        if "swc" in files:
            annotation = _add_traced_graph(annotation, files["swc"], units)
        annotations.append(annotation)
    if not annotations:
        raise InputError(f"{directory} contains no labelled images: NAME.tif with NAME.mask.tif or NAME.swc.")
    return annotations


def read_mask_labels(path: Path, foreground: Foreground | None = None, axes: str | None = None) -> LazyVolume:
    """Open the mask at `path` as lazy (Z, Y, X) labels. An `AmbiguousInputError` is prefixed with `path`."""
    mask = open_stack(path, axes=axes).channel()
    try:
        return convert_mask_to_labels(mask, foreground)
    except AmbiguousInputError as error:
        raise AmbiguousInputError(f"{path}: {error}", error.parameter, error.suggestions) from error


def _read_voxel_sizes(directory: Path, image_paths: Mapping[str, str]) -> dict[str, Spacing]:
    """Read the voxel size of each key of `image_paths` from the voxel size spreadsheets in `directory`, if any."""
    file_index = FileIndex(image_paths)
    spacings: dict[str, Spacing] = {}
    for sheet_path in sorted(path for path in directory.iterdir() if VOXEL_SIZE_SHEET_PATTERN.fullmatch(path.name)):
        for row_number, row in read_sheet(sheet_path, VOXEL_SIZE_COLUMNS).items():
            location = f"{sheet_path}, row {row_number}"
            names = file_index.find_keys(row["file"])
            if len(names) != 1:
                raise InputError(f"{location}: '{row['file']}' must name one image in {directory}.")
            try:
                spacing = validate_spacing([row[axis].replace(",", ".") for axis in "zyx"])
            except InputError as error:
                raise InputError(f"{location}: {error}") from error
            if spacings.setdefault(names[0], spacing) != spacing:
                raise InputError(
                    f"{location}: another voxel size for {names[0]}: {spacing} conflicts with {spacings[names[0]]}."
                )
    return spacings


def _add_traced_graph(annotation: Annotation, swc_path: Path, units: str | None) -> Annotation:
    """Add the vessels of an SWC file.

    An exported tile is cropped to its core, since its SWC file does not cover the margin. An exported selection is
    incomplete, since its image has other vessels too.
    """
    graph = read_swc(swc_path, units, annotation.spacing)
    traced_extent = read_swc_header(swc_path).get("traced_yx", [])
    if len(traced_extent) != 4 or not all(map(str.isdecimal, traced_extent)):
        return replace(annotation, traced=graph, complete=not traced_extent)
    y_start, y_stop, x_start, x_stop = map(int, traced_extent)
    core = (slice(0, annotation.grid.shape[0]), slice(y_start, y_stop), slice(x_start, x_stop))
    return replace(
        annotation,
        image=[channel[core] for channel in annotation.channels],
        labels=None if annotation.labels is None else annotation.labels[core],
        traced=graph.translate(np.negative(annotation.grid.crop(core).origin)),
        complete=True,
    )


def _group_files(directory: Path) -> dict[str, dict[str, Path]]:
    """Group the files by their case-insensitive name, and then by type: image, mask, label or swc."""
    files_by_name: dict[str, dict[str, Path]] = {}
    first_spellings: dict[str, str] = {}
    with translate_read_errors(directory):
        for path in sorted(path for path in directory.iterdir() if not path.name.startswith(".")):
            match = FILE_NAME_PATTERN.fullmatch(path.name)
            assert match
            file_type = "swc" if path.suffix.lower() == ".swc" else (match["kind"] or "image").lower()
            if file_type != "swc" and not detect_format(path):
                continue
            name = first_spellings.setdefault(match["name"].casefold(), match["name"])
            files = files_by_name.setdefault(name, {})
            if file_type in files:
                raise InputError(f"{files[file_type]} and {path.name} have the same name. Remove one of them.")
            files[file_type] = path
    return files_by_name


def _validate_file_group(name: str, files: Mapping[str, Path]) -> None:
    """Check that the `files` of `name` include an image, and at most one label volume."""
    if "image" not in files:
        raise InputError(f"{next(iter(files.values()))} has no image in its directory, such as {name}.tif.")
    if "mask" in files and "label" in files:
        raise InputError(f"{files['mask']} and {files['label'].name} both label {name}. Remove one of them.")
