"""A directory with the results for a set of stacks. It refers to their images, and never changes them."""

from __future__ import annotations

import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..errors import InputError
from ..image.stack import Stack
from ..registration.tile_layout import TileGrid
from ..settings import PROJECT_FILENAME
from ..utils.files import check_writable, sanitize_filename
from .drafts import list_project_directories, save_draft
from .sources.identity import compute_array_signature, compute_fingerprint, compute_identity, compute_stack_id
from .sources.loader import ImageLoader
from .sources.paths import with_source_path
from .sources.reconciliation import ReconciliationPlan, plan_reconciliation
from .sources.relayout import copy_corrections
from .specimen import Specimen
from .storage.database import Database
from .storage.notes import read_note, write_note
from .storage.records import ImageSource, ProjectSettings, StackRecord, ViewStateRecord
from .storage.stack_store import StackStore, create_stack_store, read_stack_stores
from .tiles import TileLayout


class Project:
    """Open the project in a directory, or create one there. Each change is saved as it is made.

    It is a context manager that calls `close`. While another process has it open, it is read-only.

    Parameters
    ----------
    folder : str or Path
        The project directory.

    Attributes
    ----------
    specimens : list of Specimen
        One for each scene and time point that was added.
    settings : ProjectSettings
        The settings of all stacks. `configure` changes them.

    Raises
    ------
    InputError
        If the directory cannot be created, or its database is corrupt or was saved by a newer release.
    """

    def __init__(self, folder: str | Path) -> None:
        directory = Path(folder)
        if not (directory / PROJECT_FILENAME).exists():
            check_writable(directory)
        self.database = Database(directory.resolve())
        self.saves_extractions = False  # whether extracting an image without a file makes a draft permanent
        self.skipped: dict[Path, list[InputError]] = {}  # the errors of the unreadable files at each opened path
        self._destinations: Sequence[Path] = ()
        self._loader = ImageLoader(self)
        try:
            self.settings = read_note(self.database, ProjectSettings)
            self.view_state = read_note(self.database, ViewStateRecord)
            self.specimens = self._read_specimens(is_archived=False)
        except ValidationError as error:
            self.close()
            raise InputError(f"{directory / PROJECT_FILENAME} is corrupt.") from error

    @classmethod
    def open_existing(cls, directory: Path) -> Project:
        """Open the project in `directory`, and raise `InputError` if there is none."""
        if not (directory / PROJECT_FILENAME).exists():
            raise InputError(f"{directory} is not a project: it has no {PROJECT_FILENAME}.")
        return cls(directory)

    @classmethod
    def create_temporary(cls, destinations: Sequence[Path]) -> Project:
        """Create a draft: a temporary project that moves to the first writable destination once it has user data."""
        directory = tempfile.mkdtemp(prefix="vesseltrace-")
        project = cls(directory)
        project._destinations = destinations
        weakref.finalize(project, shutil.rmtree, directory, ignore_errors=True)
        return project

    @classmethod
    def open_path(
        cls, path: str | Path, grid: TileGrid | None = None, is_beside_images: bool = True, axes: str | None = None
    ) -> Project:
        """Open the project at `path`, or the project of the images at `path`, or else a new draft for them.

        `add` documents `grid` and `axes`. Unless `is_beside_images`, the project is in the fallback directory.
        """
        path = Path(path).resolve()
        if path.name == PROJECT_FILENAME or (path / PROJECT_FILENAME).exists():
            return cls(path if path.is_dir() else path.parent)
        directories = list_project_directories(path, is_beside_images)
        existing_directories = [directory for directory in directories if (directory / PROJECT_FILENAME).exists()]
        project = cls(existing_directories[0]) if existing_directories else cls.create_temporary(directories)
        has_options = bool(grid or axes)
        # Stacks that were laid out on a grid keep that layout.
        has_grid = any(specimen.record.source.grid for specimen in project.specimens)
        if project.read_only_reason or (has_grid and not has_options):
            return project
        try:
            specimens = project.add(path, grid, is_user_data=False, axes=axes)
        except InputError as error:
            # An older release may have read files that now require `grid` or `axes`.
            if has_options or not any(map(project._loader.resolver.locate_images, project.stack_stores)):
                project.close()
                raise
            project.skipped[path] = [error]
            return project
        if project.view_state.stack not in [specimen.stack_index for specimen in specimens]:
            project.view_state = ViewStateRecord(stack=specimens[0].stack_index)
        return project

    def __enter__(self) -> Project:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database and release its lock, so that another process can change the project."""
        self.database.close()

    @property
    def directory(self) -> Path:
        """The absolute project directory. For a draft, it changes when the draft is saved."""
        return self.database.directory

    @property
    def is_temporary(self) -> bool:
        """Whether this is a draft that has not been saved."""
        return bool(self._destinations)

    @property
    def read_only_reason(self) -> str:
        """The reason that the project is read-only; an empty string if it is writable."""
        return self.database.read_only_reason

    @property
    def stack_stores(self) -> list[StackStore]:
        """The store of each of `specimens`."""
        return [specimen.store for specimen in self.specimens]

    @contextmanager
    def transaction(self, is_user_data: bool = True) -> Iterator[None]:
        """Commit all changes of the block, or none. If `is_user_data`, a draft first becomes a permanent project."""
        with self.database.lock:
            if is_user_data and self.is_temporary:
                save_draft(self.database, self.specimens, self._destinations)
                self._destinations = ()
            with self.database.transaction():
                yield

    def configure(self, **changes: Any) -> None:
        """Change and save the settings of all stacks. Existing results change at the next `extract_tiles`.

        Parameters
        ----------
        roles : dict of str to int or str, optional
            The channel index or name for "vessels", "tumour" and "perfusion".
        model : str or None, optional
            A bundled model's name, or a path relative to the project directory. None traces the images as masks.
        trace : TraceSettings, optional
            The threshold and pruning.
        measure : MeasureSettings, optional
            The region, depth range and perfusion threshold.
        foreground : str or None, optional
            The values of a mask that are vessel, such as ``">127"``. None infers them for each stack.
        """
        settings = self.settings.with_fields(**changes)
        if settings != self.settings:
            write_note(self.database, settings)
            self.database.set_mirrored_attribute(self, "settings", settings)

    def save_view_state(self, view_state: ViewStateRecord) -> None:
        """Set `view_state`, and store it unless the project is read-only."""
        if view_state != self.view_state and not self.read_only_reason:
            write_note(self.database, view_state)
        self.database.set_mirrored_attribute(self, "view_state", view_state)

    def add(
        self, path: str | Path, grid: TileGrid | None = None, is_user_data: bool = True, axes: str | None = None
    ) -> list[Specimen]:
        """Add each scene and time point of a file or directory.

        Stacks are identified by their pixels, so an existing stack keeps its results even if its files were
        renamed or moved. A stack whose images are no longer at `path` is removed, unless it has user data.

        Parameters
        ----------
        path : str or Path
            An image file, a directory of images, or a tile configuration.
        grid : TileGrid, optional
            The layout of tiles that have no positions; by default as when `path` was last added.
        is_user_data : bool
            Whether a temporary project becomes permanent.
        axes : str, optional
            The files' axes, such as "ZYX"; by default as when `path` was last added.

        Returns
        -------
        list of Specimen
            The stacks at `path`.

        Raises
        ------
        InputError
            If `path` contains no readable image, or the project is read-only.
        """
        plan = plan_reconciliation(self._loader.reset_resolver(), Path(path).resolve(), grid, axes)
        with self.transaction(is_user_data):
            return self._apply_plan(plan)

    def add_stack(self, stack: Stack) -> Specimen:
        """Add an image that has no file, as one tile. It is copied into the project when a draft is saved."""
        source = ImageSource(path=None, scene=stack.name, fingerprint=compute_fingerprint(stack))
        with self.transaction(is_user_data=False):
            specimen = self._create_specimen(stack, source, _reserve_name(stack, _get_name_keys(self.specimens)))
            origins = [tile.origin for tile in stack.tiles]
            specimen.store.update_record(origins=origins, cores=[(0, stack.shape[1], 0, stack.shape[2])])
            self._set_specimens([*self.specimens, specimen])
        return specimen

    def remove_stack(self, store: StackStore) -> None:
        """Delete the specimen of `store` with all its results."""
        with self.transaction(is_user_data=False):
            store.delete_rows()
            self._set_specimens([specimen for specimen in self.specimens if specimen.store is not store])

    def update_embedded_image(self, specimen: Specimen, stack: Stack) -> None:
        """Use the current pixels of an image from `add_stack`, and update the project's copy of it."""
        from ..io.formats.tiff import write_ome_tiff

        signature = compute_array_signature(stack)
        identity = compute_identity(stack)
        with self.database.lock:
            source = specimen.record.source
            if signature != specimen.record.array_signature:
                with self.transaction(is_user_data=False):
                    if source.path:
                        copy_path = self.directory / (source.relative or source.path)
                        write_ome_tiff(replace(stack, partial_spacing=specimen.spacing), copy_path)
                    specimen.store.update_record(array_signature=signature)
            source = source.with_fields(fingerprint=compute_fingerprint(stack), identity=identity, signature=signature)
            specimen.images.set_images(stack, source)

    def relocate(self, specimen: Specimen, path: str | Path) -> None:
        """Set the new path of a specimen's images. Other missing images are searched for at the same relative paths.

        Parameters
        ----------
        specimen : Specimen
            The specimen whose images have moved.
        path : str or Path
            Their file or directory, or the directory that contains it.

        Raises
        ------
        InputError
            If `path` does not contain the specimen's images.
        """
        old_path = Path(specimen.record.source.path or "")
        new_path = self._loader.relocate_images(specimen.images, Path(path).resolve())
        for other_specimen in self.specimens:
            self._loader.follow_relocation(other_specimen.images, old_path, new_path)

    def read_archived_specimens(self) -> list[Specimen]:
        """Read the backups that were made when a mosaic's fields got new positions.

        Returns
        -------
        list of Specimen
            The earlier states, with their graphs and history. They are not in `specimens`, and are never measured.
        """
        return self._read_specimens(is_archived=True)

    def _apply_plan(self, plan: ReconciliationPlan) -> list[Specimen]:
        """Apply `plan` within a transaction, and return the specimen of each candidate."""
        specimens_by_store = {specimen.store: specimen for specimen in self.specimens}
        remaining_specimens = [specimen for specimen in self.specimens if specimen.store not in plan.removed_stores]
        renamed_stores = {
            store for candidate, store in plan.matches.items() if not _has_matching_name(store.record, candidate.stack)
        }
        name_keys = _get_name_keys(specimen for specimen in remaining_specimens if specimen.store not in renamed_stores)
        inherited_exports: dict[str, str] = {}
        for store in plan.removed_stores:
            inherited_exports |= store.record.exported
            store.delete_rows()
        for store, is_superseded in plan.superseded_flags.items():
            store.update_record(superseded=is_superseded)

        added_specimens = []
        for candidate, source in plan.sources.items():
            stack = candidate.stack
            if candidate in plan.matches:
                specimen = specimens_by_store[plan.matches[candidate]]
            else:
                specimen = self._create_specimen(stack, source, _reserve_name(stack, name_keys))
            # Saving a draft has changed the directory since the plan was made.
            specimen.images.set_images(stack, with_source_path(source, candidate.path, self.directory))
            if candidate in plan.predecessors:
                copy_corrections(plan.predecessors[candidate], specimen)
            specimen.adopt_file_spacing()
            name = _reserve_name(stack, name_keys) if specimen.store in renamed_stores else specimen.name
            exported = inherited_exports | specimen.record.exported
            specimen.store.update_record(name=name, superseded=False, exported=exported)
            added_specimens.append(specimen)
        self._set_specimens(list(dict.fromkeys(remaining_specimens + added_specimens)))
        return added_specimens

    def _create_specimen(self, stack: Stack, source: ImageSource, name: str) -> Specimen:
        record = StackRecord(
            name=name,
            source=source,
            stack_ids=[compute_stack_id(source, stack), source.fingerprint],
            spacing=stack.spacing,
            shape=stack.shape,
            cores=list(TileLayout.from_stack(stack).cores),
            origins=[(0, 0, 0)] if len(stack.tiles) == 1 else None,
        )
        return Specimen(self, create_stack_store(self.database, record), self._loader, stack)

    def _read_specimens(self, is_archived: bool) -> list[Specimen]:
        return [Specimen(self, store, self._loader) for store in read_stack_stores(self.database, is_archived)]

    def _set_specimens(self, specimens: list[Specimen]) -> None:
        self.database.set_mirrored_attribute(self, "specimens", specimens)


def _get_name_key(name: str) -> str:
    """Return a key that is equal for names that collide after sanitizing and case folding."""
    return sanitize_filename(name).casefold()


def _get_name_keys(specimens: Iterable[Specimen]) -> set[str]:
    return {_get_name_key(specimen.name) for specimen in specimens}


def _format_base_name(stack: Stack) -> str:
    return f"{stack.name} time {stack.time}" if stack.times > 1 else stack.name


def _has_matching_name(record: StackRecord, stack: Stack) -> bool:
    """Check whether `record` has the scene of `stack`, and a name that `_reserve_name` can generate for it."""
    name_pattern = rf"{re.escape(_format_base_name(stack))}( \(\d+\))?"
    return record.source.scene == stack.name and re.fullmatch(name_pattern, record.name) is not None


def _reserve_name(stack: Stack, used_keys: set[str]) -> str:
    """Return a name for `stack` whose key is not in `used_keys`, and add the key to them."""
    base_name = _format_base_name(stack)
    name = base_name
    copy_numbers = count(2)
    while _get_name_key(name) in used_keys:
        name = f"{base_name} ({next(copy_numbers)})"
    used_keys.add(_get_name_key(name))
    return name
