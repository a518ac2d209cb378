"""Describe images, a model or a project for `vesseltrace info`."""

from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..image.channels import format_channel
from ..image.stack import Stack
from ..io.open import describe_stack, format_properties, open_scenes
from ..networks.card import read_card
from ..networks.catalog import MODEL_SUFFIX, find_model_file, list_bundled_models
from ..settings import PROJECT_FILENAME
from .outcomes import Outcome, run_isolated
from .project import Project
from .spacing import format_spacing_suggestions
from .specimen import Specimen
from .storage.records import TILE_STATES


def describe_path(path: Path, axes: str | None = None) -> list[Outcome]:
    """Return a description of each stack or model at `path`, and an error for each file that is not readable."""
    if path.name == PROJECT_FILENAME or (path / PROJECT_FILENAME).exists():
        with Project.open_existing(path if path.is_dir() else path.parent) as project:
            descriptions = [
                run_isolated(specimen.name, partial(_describe_specimen, specimen)) for specimen in project.specimens
            ]
        return descriptions or [f"{path} is a project with no stacks."]
    if path.suffix.lower() == MODEL_SUFFIX or (str(path).lower() in list_bundled_models() and not path.exists()):
        card = read_card(find_model_file(str(path)))
        return [format_properties(card.name, card.list_properties())]
    skipped_errors: list[InputError] = []
    stacks = open_scenes(path, skipped=skipped_errors, axes=axes)
    return [*map(_describe_stack, stacks), *skipped_errors]


def _describe_specimen(specimen: Specimen) -> str:
    """Summarize a specimen's images, tiles and graph, with a warning if the graph is partial or stale."""
    records = [specimen.get_tile_record(index) for index in specimen.tiles]
    state_counts = Counter(record.state for record in records)
    provenances = [record.origin for record in specimen.store.tile_records.values() if record.origin]
    model_counts = Counter(provenance.model or "a mask" for provenance in provenances)
    channel_indices = sorted({provenance.channel for provenance in provenances})
    channel_labels = [f"channel {index}" for index in channel_indices]
    warnings = []
    if state_counts["new"] and specimen.traced_tile_indices:
        warnings.append(f"partial: {state_counts['new']} of {len(specimen.tiles)} tiles are not extracted")
    try:
        if stale_indices := specimen.find_stale_tiles():
            warnings.append(f"stale: the images of {len(stale_indices)} tiles have changed; extract again")
        with suppress(IndexError):
            channel_labels = [format_channel(specimen.stack, index) for index in channel_indices]
    except InputError as error:
        warnings.append(f"not checked against the images: {error}")
    properties = {
        "images": specimen.record.source.path,
        "traced": ", ".join(channel_labels) or "nothing yet",
        "tiles": ", ".join(f"{state_counts[state]} {state}" for state in TILE_STATES if state_counts[state]),
        "extracted by": ", ".join(f"{model} ({count})" for model, count in model_counts.items()) or "nothing yet",
        "graph": "; ".join([specimen.result().describe(), *warnings]),
    }
    return format_properties(specimen.name, properties)


def _describe_stack(stack: Stack) -> str:
    """Describe `stack`, with the options that confirm its voxel size if that is ambiguous."""
    if not stack.spacing_suggestions:
        return describe_stack(stack)
    options = " or ".join(f"--spacing {text}" for text in format_spacing_suggestions(stack))
    advice = f"The voxel size needs confirmation: {stack.spacing_ambiguity}. Extract with {options}."
    return f"{describe_stack(stack)}\n  {advice}"
