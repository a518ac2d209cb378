"""OME-Zarr directories, versions 0.4 to 0.6, at full resolution."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from ...errors import InputError
from ...image.stack import Stack
from ..directory_listing import make_natural_sort_key
from ..lazy_arrays import build_stacks
from ..units import convert_stage_position, to_micrometers

Json = Mapping[str, Any]


def read_stacks(path: Path) -> list[Stack]:
    """Read every image in the directory."""
    root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    stacks = list(_iterate_images(path, root, {})) if isinstance(root, zarr.Group) else []
    if not stacks:
        raise InputError(f"{path} is a Zarr directory, but contains no OME-Zarr image.")
    return stacks


def _iterate_images(path: Path, group: Any, scene_translations: Mapping[str, list[Json]]) -> Iterator[Stack]:
    """Yield the images in and below `group`. `scene_translations` is keyed by their paths in the store."""
    metadata = group.attrs.get("ome", group.attrs)
    if "multiscales" not in metadata:  # a plate, a scene, or a file of several series
        scene_translations = {**scene_translations, **_get_scene_translations(group.path, metadata.get("scene") or {})}
        for _, child in sorted(group.groups(), key=lambda item: make_natural_sort_key(item[0])):
            yield from _iterate_images(path, child, scene_translations)
        return
    multiscale = metadata["multiscales"][0]
    axes, transforms = _get_physical_space(multiscale)
    scale, translation = _compose_transforms(transforms + scene_translations.get(group.path, []), len(axes))
    letters = _get_axis_letters(axes)
    spacing = []
    stage = []
    for index in map(letters.find, "ZYX"):
        unit = axes[index].get("unit") if index >= 0 and transforms else None
        spacing.append(to_micrometers(scale[index], unit))
        stage.append(convert_stage_position(translation[index], unit) or 0.0)
    channels = (metadata.get("omero") or {}).get("channels") or []
    channel_names = [channel.get("label") for channel in channels]
    colors = [_parse_color(channel.get("color")) for channel in channels]
    pixels = group[multiscale["datasets"][0]["path"]]
    for stack in build_stacks(path, pixels, letters, spacing, channel_names, colors):
        yield replace(stack, stage=tuple(stage))


def _get_scene_translations(group_path: str, scene: Json) -> dict[str, list[Json]]:
    """Return the translations from a scene's images to one of its own coordinate systems, by image path."""
    translations = {}
    for transform in scene.get("coordinateTransformations") or []:
        source = transform["input"]
        target = transform["output"]
        image_path = source.get("path") if isinstance(source, dict) else source
        ends_in_scene = isinstance(target, str) or not target.get("path")
        if transform["type"] == "translation" and image_path and ends_in_scene:
            translations[f"{group_path}/{image_path}".strip("/")] = [transform]
    return translations


def _get_physical_space(multiscale: Json) -> tuple[list[Json], list[Json]]:
    """Return the axes of the physical coordinates, and the transforms to those from the indices of level 0."""
    level_transforms = _flatten_transforms(multiscale["datasets"][0].get("coordinateTransformations") or [])
    shared_transforms = multiscale.get("coordinateTransformations") or []
    if "coordinateSystems" not in multiscale:  # before 0.6
        axes = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]
        transforms = level_transforms + shared_transforms
        has_scale = any("scale" in transform for transform in transforms)
        return axes, transforms if has_scale else []

    systems = {system["name"]: system["axes"] for system in multiscale["coordinateSystems"]}
    intrinsic_name = _get_system_name(multiscale["datasets"][0]["coordinateTransformations"][0]["output"])
    axes = systems[intrinsic_name]
    outgoing_transforms = [
        transform for transform in shared_transforms if _get_system_name(transform["input"]) == intrinsic_name
    ]
    # Other coordinate systems are registrations, unless resolution level 0 is in voxels and has exactly one transform.
    is_in_voxels = (_compose_transforms(level_transforms, len(axes))[0] == 1).all()
    if not is_in_voxels or len(outgoing_transforms) != 1:
        return axes, level_transforms
    output_name = _get_system_name(outgoing_transforms[0]["output"])
    component_transforms = _flatten_transforms(outgoing_transforms)
    if output_name in systems and all(
        part["type"] in ("scale", "translation", "identity") for part in component_transforms
    ):
        return systems[output_name], level_transforms + component_transforms
    return axes, level_transforms


def _get_system_name(reference: Json | str) -> str | None:
    return reference if isinstance(reference, str) else reference.get("name")


def _flatten_transforms(transforms: Sequence[Json]) -> list[Json]:
    """Replace each transform of type "sequence" by its parts."""
    return [part for transform in transforms for part in transform.get("transformations", [transform])]


def _compose_transforms(transforms: Sequence[Json], axis_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Combine scales and translations into one scale, followed by one translation."""
    scale = np.ones(axis_count)
    translation = np.zeros(axis_count)
    for transform in transforms:
        scale = scale * transform.get("scale", 1)
        translation = translation * transform.get("scale", 1) + transform.get("translation", 0)
    return scale, translation


def _get_axis_letters(axes: Sequence[Json]) -> str:
    letters = [{"time": "T", "channel": "C"}.get(axis.get("type", ""), axis["name"][0].upper()) for axis in axes]
    spatial_indices = [index for index, axis in enumerate(axes) if axis.get("type") == "space"]
    if not all(letters[index] in "ZYX" for index in spatial_indices):  # names are arbitrary, and the order is z, y, x
        for index, letter in zip(reversed(spatial_indices), "XYZ", strict=False):
            letters[index] = letter
    return "".join(letters)


def _parse_color(code: object) -> str | None:
    match = re.fullmatch("#?([0-9a-f]{6})", str(code).lower())
    return f"#{match[1]}" if match else None
