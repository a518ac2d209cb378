"""Find or create the project of an image that is in memory, such as a napari layer."""

import glob
from pathlib import Path

from ..errors import InputError
from ..image.stack import Stack
from ..utils.files import sanitize_filename
from .drafts import PROJECT_SUFFIX, get_fallback_directory
from .project import Project
from .sources.identity import compute_array_signature
from .specimen import Specimen


def open_array(stack: Stack, path: Path | None = None) -> Specimen:
    """Return the specimen with the pixels of `stack` from an existing project, or else from a new draft project.

    Parameters
    ----------
    stack : Stack
        The image.
    path : Path, optional
        The file that it was read from. The project is saved in its directory, or else in the home directory.
    """
    name = f"{sanitize_filename(stack.name)}{PROJECT_SUFFIX}"
    destinations = [get_fallback_directory() / name]
    if path is not None:
        destinations.insert(0, path.resolve().parent / f"{sanitize_filename(stack.name)} layer{PROJECT_SUFFIX}")
    signature = compute_array_signature(stack)
    for destination in destinations:
        numbered_copies = destination.parent.glob(f"{glob.escape(destination.stem)} (*){PROJECT_SUFFIX}")
        for directory in (destination, *sorted(numbered_copies)):
            if specimen := _open_specimen(directory, signature):
                specimen.project.update_embedded_image(specimen, stack)
                return specimen
    project = Project.create_temporary(destinations)
    project.saves_extractions = path is not None
    specimen = project.add_stack(stack)
    project.update_embedded_image(specimen, stack)
    return specimen


def _open_specimen(directory: Path, signature: str) -> Specimen | None:
    """Return the specimen with `signature` in the project at `directory`; if none, close it and return None."""
    try:
        project = Project.open_existing(directory)
    except InputError:  # `directory` contains no project, or a corrupt one
        return None
    for specimen in project.specimens:
        if specimen.record.array_signature == signature:
            return specimen
    project.close()
    return None
