"""Convert a project's labels, corrections and approved tiles to annotations, and store models in the project."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from ..graph.edge_array import EdgeArray, from_edge_array
from ..graph.graph import Graph
from ..image.channels import format_roles, select_channel
from ..image.grid import LazyVolume, Region, Spacing, get_region_shape, make_full_region, to_global_region
from ..image.stack import Stack
from ..image.volume import Foreground
from ..networks.catalog import MODEL_SUFFIX
from ..settings import PROJECT_FILENAME
from ..training.annotation import Annotation
from ..training.datasets import read_labeled_directory, read_mask_labels
from ..utils.files import sanitize_filename
from ..utils.progress import ProgressCallback, ignore_progress
from .channels import resolve_channel
from .model_inputs import get_channel_range, open_channel_region
from .project import Project
from .specimen import Specimen
from .storage.edges import DELETED_LAYER, VESSEL_LAYER
from .storage.labels import MODEL_LABEL_FLAG

if TYPE_CHECKING:
    from ..networks.model import Model

MODEL_DIRECTORY_NAME = "models"
LABEL_VALUE_BITS = MODEL_LABEL_FLAG - 1


def read_project_annotations(
    project: Project,
    channels: Sequence[str] = ("vessels",),
    roles: dict[str, int | str] | None = None,
    report_channels: Callable[[str], object] | None = None,
) -> Iterator[Annotation]:
    """Yield an annotation for each tile that is painted, corrected or approved.

    Parameters
    ----------
    project : Project
        It must stay open while the annotations are in use, since they are lazy.
    channels : sequence of str, optional
        The role of each of the model's input channels.
    roles : dict of str to int or str, optional
        The channel that has each role. It overrides the project's assignment.
    report_channels : callable, optional
        Receives a line for each annotation, which names its stack and the selected channels.

    Yields
    ------
    Annotation
    """
    for specimen in project.specimens:
        for tile_index in specimen.tiles:
            record = specimen.get_tile_record(tile_index)
            if not (specimen.has_labels(tile_index) or record.corrected or record.verdict == "approved"):
                continue
            choices = _get_channel_choices(channels, specimen.get_roles() | (roles or {}))
            channel_indices_by_role = {
                role: resolve_channel(specimen, role, choice) for role, choice in choices.items()
            }
            if report_channels:
                report_channels(f"{specimen.name}: {format_roles(specimen.stack, channel_indices_by_role)}")
            yield _read_tile_annotation(
                specimen, tile_index, specimen.stack.find_model_channels(channels, channel_indices_by_role)
            )


@contextmanager
def open_annotations(
    paths: Sequence[Path],
    channels: Sequence[str],
    roles: dict[str, int | str],
    spacing: Spacing | None,
    units: str | None,
    foreground: Foreground | None = None,
    axes: str | None = None,
    report_channels: Callable[[str], object] | None = None,
) -> Iterator[list[Annotation]]:
    """Open the annotations of projects and of directories of labeled images.

    Parameters
    ----------
    paths : sequence of Path
        The projects and directories.
    channels, roles, report_channels
        See `read_project_annotations`.
    spacing, units, foreground, axes
        See `read_labeled_directory`. They do not apply to projects.

    Yields
    ------
    list of Annotation
        Valid within the context.
    """
    annotations: list[Annotation] = []
    earlier_stacks: list[Stack] = []

    def select_channels(stack: Stack) -> list[int]:
        choices = _get_channel_choices(channels, roles)
        channel_indices_by_role = {
            role: select_channel(stack, role, choice, earlier_stacks) for role, choice in choices.items()
        }
        earlier_stacks.append(stack)
        if report_channels:
            report_channels(f"{stack.name}: {format_roles(stack, channel_indices_by_role)}")
        return stack.find_model_channels(channels, channel_indices_by_role)

    with ExitStack() as exit_stack:
        for path in paths:
            if (path / PROJECT_FILENAME).exists():
                project = exit_stack.enter_context(Project(path))
                annotations += read_project_annotations(project, channels, roles, report_channels)
            else:
                annotations += read_labeled_directory(
                    path, channels, roles, spacing, units, foreground, select_channels, axes
                )
        yield annotations


def import_mask(
    specimen: Specimen,
    tile_index: int,
    path: Path,
    progress: ProgressCallback = ignore_progress,
    foreground: Foreground | None = None,
) -> None:
    """Import a mask as painted labels. The user's existing strokes are kept.

    Parameters
    ----------
    specimen : Specimen
        The stack to label.
    tile_index : int
        The tile to label, if the mask has the shape of that tile's export.
    path : Path
        A mask of the entire stack, or of the tile with its margin.
    progress : callable, optional
        Called with the completed fraction.
    foreground : str, optional
        The vessels' values in the mask: see `infer_mask_rule`.
    """
    labels = read_mask_labels(path, foreground)
    candidate_regions = (specimen.get_tile_region(tile_index), make_full_region(specimen.stack.shape))
    regions_by_shape = {get_region_shape(region): region for region in candidate_regions}
    if labels.shape not in regions_by_shape:
        raise InputError(
            f"{path} has shape {labels.shape}. A mask must have that of the stack or of this tile,"
            f" {' or '.join(map(str, reversed(regions_by_shape)))}."
        )
    planes = (labels[z] for z in range(len(labels)))
    if len({value for plane in planes for value in (plane.min(), plane.max())}) == 1:
        raise InputError(f"{path} is not a mask: it must have both vessel and background voxels.")
    region = regions_by_shape[labels.shape]
    for z in range(len(labels)):
        progress(z / len(labels))
        plane_region = (slice(z, z + 1), *region[1:])
        with specimen.lock:
            existing_labels = specimen.read_labels(plane_region)
            is_user_labeled = (existing_labels > 0) & (existing_labels < MODEL_LABEL_FLAG)
            specimen.write_labels(plane_region, np.where(is_user_labeled, existing_labels, labels[z]))


def list_project_models(project: Project) -> list[Path]:
    """Return the project's model files, the oldest first."""
    paths = (project.directory / MODEL_DIRECTORY_NAME).glob(f"*{MODEL_SUFFIX}")
    return sorted(paths, key=lambda path: path.stat().st_mtime)


def save_project_model(project: Project, model: Model) -> Path:
    """Save a model under an unused name, since tiles refer to the model that extracted them, and return its path."""
    with project.transaction():
        existing_names = {path.stem.casefold() for path in list_project_models(project)}
        name = model.card.name
        copy_number = 1
        while sanitize_filename(name).casefold() in existing_names:
            copy_number += 1
            name = f"{model.card.name} {copy_number}"
        path = project.directory / MODEL_DIRECTORY_NAME / f"{sanitize_filename(name)}{MODEL_SUFFIX}"
        model.with_metadata(name=name).save(path)
    return path


def _get_channel_choices(channels: Sequence[str], roles: Mapping[str, int | str]) -> dict[str, int | str | None]:
    """Return the channel index or name from `roles` for each role in the model's input `channels`."""
    return {"vessels": roles.get("vessels")} | {role: roles[role] for role in channels[1:] if role in roles}


def _read_tile_annotation(specimen: Specimen, tile_index: int, channel_indices: Sequence[int]) -> Annotation:
    """Make the annotation of a tile's core, in coordinates relative to that core."""
    core = specimen.get_tile_core(tile_index)
    grid = specimen.grid.crop(core)
    box = specimen.grid.crop(specimen.get_tile_region(tile_index)).bounds
    edges = specimen.edge_store.read_edges(VESSEL_LAYER, box)
    has_labels = specimen.has_labels(tile_index)

    def make_local_graph(stack_edges: EdgeArray) -> Graph:
        return from_edge_array(stack_edges).translate(np.negative(grid.origin))

    def open_label_bits(bit_mask: int) -> LazyVolume:
        def read_region(region: Region) -> np.ndarray:
            return specimen.read_labels(to_global_region(region, core)) & bit_mask

        return LazyVolume(grid.shape, np.dtype(np.uint8), read_region)

    def get_intensity_range(input_index: int, is_dark: bool) -> tuple[float, float]:
        return get_channel_range(specimen, channel_indices[input_index], is_dark)

    return Annotation(
        [open_channel_region(specimen, channel_index, core) for channel_index in channel_indices],
        specimen.spacing,
        labels=open_label_bits(LABEL_VALUE_BITS) if has_labels else None,
        filled=open_label_bits(MODEL_LABEL_FLAG) if has_labels else None,
        traced=make_local_graph(edges[edges.is_edited]),
        found=make_local_graph(edges[~edges.is_edited]),
        deleted=make_local_graph(specimen.edge_store.read_edges(DELETED_LAYER, box)),
        complete=specimen.get_tile_record(tile_index).verdict == "approved",
        limits=get_intensity_range,
        name=specimen.name,
    )
