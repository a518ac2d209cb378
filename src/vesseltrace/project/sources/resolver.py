"""Find the images of a project's stacks on disk, though they may have been renamed, moved or resaved."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...errors import AmbiguousInputError, InputError
from ...io.directories import read_legacy_mosaics
from ...io.open import open_scenes
from ...registration.tile_layout import TileGrid
from ..interfaces import StoredProject
from ..storage.records import ImageSource
from ..storage.stack_store import StackStore
from .candidate import Candidate
from .paths import get_scene_path, list_candidate_paths, was_loaded_from


class SourceResolver:
    """Match stack records with candidates on disk. It changes no record.

    Each path is opened once, so only a new resolver detects changes on disk. The errors of the unreadable files at
    each path go to `project.skipped`.
    """

    def __init__(self, project: StoredProject) -> None:
        self.project = project
        self._candidates: dict[tuple[Path, TileGrid | None, str | None], list[Candidate]] = {}
        self._assigned_stores: dict[tuple[Path | None, Path, int], StackStore] = {}

    def list_candidates(self, path: Path, grid: TileGrid | None, axes: str | None) -> list[Candidate]:
        """Return every scene and time point at `path`."""
        if (path, grid, axes) not in self._candidates:
            skipped_errors: list[InputError] = []
            scenes = open_scenes(path, grid, skipped_errors, axes)
            self._candidates[path, grid, axes] = [
                Candidate(self.project, path, grid, axes, replace(scene, time=time_index))
                for scene in scenes
                for time_index in range(scene.times)
            ]
            self.project.skipped[path] = skipped_errors
        return self._candidates[path, grid, axes]

    def list_current_candidates(self, path: Path, grid: TileGrid | None, axes: str | None) -> list[Candidate]:
        """List the candidates at `path`. If `grid` or `axes` is None, the value stored for these images is used."""
        grid = grid or next((source.grid for source in self._iter_sources(path, "grid")), None)
        axes = axes or next((source.axes for source in self._iter_sources(path, "axes")), None)
        if axes or grid:
            return self.list_candidates(path, grid, axes)
        # `grid` and `axes` may be stored for a file that is now added through its directory, or vice versa.
        sources_by_path = {}
        for store in self.project.stack_stores:
            source = store.record.source
            if (source.axes or source.grid) and not store.record.superseded:
                location = self.locate_images(store)
                if location:
                    sources_by_path[location] = source
        if path in sources_by_path:
            axes = sources_by_path[path].axes
        candidates = self.list_candidates(path, None, axes or None)
        for location, source in sorted(sources_by_path.items()):
            if path in location.parents:
                candidates = [
                    candidate for candidate in candidates if not (candidate.stack.path or path).is_relative_to(location)
                ]
                candidates += self.list_candidates(location, source.grid, source.axes)
        return candidates

    def find_candidate(self, path: Path, store: StackStore, is_requested: bool = False) -> Candidate | None:
        """Find the images of `store` at `path`: the same pixels in any scene or time point, or else a version.

        A record without an identity cannot be matched to a version. If `is_requested` (the user specified `path`),
        it matches a stack of the same layout at its stored address, or a single stack with its fingerprint.
        """
        source = store.record.source
        path_candidates = sorted(
            self._list_source_candidates(path, source),
            key=lambda candidate: (candidate.stack.time != source.time, candidate.stack.name != source.scene),
        )
        for candidate in path_candidates:
            if self._is_available_match(candidate, store):
                return candidate
        candidates = [candidate for candidate in path_candidates if candidate.stack.time == source.time]
        addresses = self.list_addresses(source)
        for candidate in candidates:
            is_version = candidate.address in addresses and candidate.is_version_of(store)
            if is_version and not self.find_duplicate_store(candidate, store):
                return candidate
        if legacy_candidate := self._find_legacy_grouping(path, store):
            return legacy_candidate
        if is_requested and source.identity is None:
            for candidate in candidates:
                if candidate.address in addresses:
                    duplicate_store = self.find_duplicate_store(candidate, store)
                    if candidate.has_same_layout(store) and not (duplicate_store and duplicate_store.has_user_data):
                        return candidate
                elif len(candidates) == 1 and candidate.fingerprint == source.fingerprint:
                    return candidate
        return None

    def find_current_candidate(self, store: StackStore) -> Candidate | None:
        """Find the images of `store` at any of the paths from `list_paths`."""
        for path in self.list_paths(store.record.source):
            with suppress(InputError):
                if candidate := self.find_candidate(path, store):
                    return candidate
        return None

    def locate_images(self, store: StackStore) -> Path | None:
        """Return the file or directory that now contains the images of `store`, if there is one."""
        candidate = self.find_current_candidate(store)
        return candidate.stack.path if candidate else None

    def claim_candidate(self, candidate: Candidate, store: StackStore) -> None:
        """Assign `candidate` to `store`, so that it is not matched to another stack whose files are missing."""
        if not store.record.superseded:
            self._assigned_stores[_get_candidate_key(candidate)] = store

    def find_duplicate_store(self, candidate: Candidate, store: StackStore) -> StackStore | None:
        """Return a store other than `store` with the pixels of `candidate`, preferring one with the same address."""
        other_stores = [
            other_store
            for other_store in self.project.stack_stores
            if other_store is not store and not other_store.record.superseded
        ]
        duplicate_stores = filter(candidate.has_same_pixels, other_stores)
        return min(
            duplicate_stores,
            key=lambda duplicate_store: not self._is_at_primary_address(candidate, duplicate_store),
            default=None,
        )

    def has_unmoved_images(self, store: StackStore) -> bool:
        """Check whether the same pixels are still at the primary path, with the stored name and time index."""
        source = store.record.source
        # In a copied project, the later paths contain the originals.
        for path in self.list_paths(source)[:1]:
            with suppress(InputError):
                for candidate in self._list_source_candidates(path, source):
                    is_stored_scene = (candidate.stack.name, candidate.stack.time) == (source.scene, source.time)
                    if is_stored_scene and candidate.has_same_pixels(store):
                        return True
        return False

    def list_paths(self, source: ImageSource) -> list[Path]:
        """Return the existing paths that may contain `source`, in descending order of likelihood."""
        return list_candidate_paths(source, self.project.directory)

    def list_addresses(self, source: ImageSource) -> list[Path]:
        """Return the address that the scene of `source` has at each of its paths."""
        return list(dict.fromkeys(get_scene_path(path, source.scene) for path in self.list_paths(source)))

    def _list_source_candidates(self, path: Path, source: ImageSource) -> list[Candidate]:
        """List the candidates at `path`. For a legacy `source` with ambiguous axes, include every axis order."""
        try:
            return self.list_candidates(path, source.grid, source.axes)
        except InputError as error:
            if source.identity and not source.has_legacy_grouping:
                raise
            candidates = []
            if isinstance(error, AmbiguousInputError) and error.parameter == "axes":
                for axes in error.suggestions:
                    with suppress(InputError):
                        candidates += self.list_candidates(path, source.grid, axes)
            if not candidates and next(read_legacy_mosaics(path, source.grid), None) is None:
                raise
            return candidates

    def _find_legacy_grouping(self, path: Path, store: StackStore) -> Candidate | None:
        """Find the images of `store` among the mosaics into which an older release grouped the files at `path`."""
        source = store.record.source
        if source.identity and not source.has_legacy_grouping:
            return None
        for stack in read_legacy_mosaics(path, source.grid):
            if source.time < stack.times:
                candidate = Candidate(self.project, path, source.grid, None, replace(stack, time=source.time))
                candidate.has_legacy_grouping = True
                if self._is_available_match(candidate, store):
                    return candidate
        return None

    def _iter_sources(self, path: Path, field_name: str) -> Iterator[ImageSource]:
        """Yield the sources that have a value for `field_name`, and whose images were at `path` or have moved there."""
        for store in self.project.stack_stores:
            source = store.record.source
            if getattr(source, field_name) and not store.record.superseded:
                with suppress(InputError):
                    was_at_path = was_loaded_from(source, path, self.project.directory)
                    if was_at_path or (not self.list_paths(source) and self.find_candidate(path, store)):
                        yield source

    def _is_available_match(self, candidate: Candidate, store: StackStore) -> bool:
        """Check whether `candidate` has the pixels of `store`, and is not a copy that another stack uses."""
        if not candidate.has_same_pixels(store):
            return False
        if store.record.superseded or self._is_at_primary_address(candidate, store):
            return True
        if self._assigned_stores.get(_get_candidate_key(candidate), store) is not store:
            return False
        duplicate_store = self.find_duplicate_store(candidate, store)
        return duplicate_store is None or not self._is_at_primary_address(candidate, duplicate_store)

    def _is_at_primary_address(self, candidate: Candidate, store: StackStore) -> bool:
        source = store.record.source
        return candidate.stack.time == source.time and [candidate.address] == self.list_addresses(source)[:1]


def _get_candidate_key(candidate: Candidate) -> tuple[Path | None, Path, int]:
    return candidate.stack.path, candidate.address, candidate.stack.time
