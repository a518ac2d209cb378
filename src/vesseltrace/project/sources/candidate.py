"""A stack on disk, and its comparison with the records of a project's stacks."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from ...image.stack import Stack
from ...registration.tile_layout import TileGrid
from ..interfaces import StoredProject
from ..storage.records import ImageSource, PixelIdentity
from ..storage.stack_store import StackStore
from ..tiles import TileLayout
from .checksums import matches_legacy_digest
from .identity import compute_fingerprint, compute_identity, has_blank_fingerprint, is_same_acquisition, match_fields
from .images import apply_origins
from .paths import compute_file_signature, get_scene_path, with_source_path

MAX_LEGACY_TILE_COUNT = 3  # of extracted tiles that are compared if the fingerprint is blank


class Candidate:
    """One scene and time point on disk, as opened from `path` with `grid` and `axes`. Its digests are lazy."""

    def __init__(
        self, project: StoredProject, path: Path, grid: TileGrid | None, axes: str | None, stack: Stack
    ) -> None:
        self.path = path
        self.grid = grid
        self.axes = axes
        self.stack = stack if stack.path else replace(stack, path=path)
        self.has_legacy_grouping = False
        self._project = project
        self._identity: PixelIdentity | None = None

    @cached_property
    def address(self) -> Path:
        """The path that identifies this scene: see `get_scene_path`."""
        return get_scene_path(self.path, self.stack.name)

    @cached_property
    def field_addresses(self) -> set[Path]:
        """The addresses that the files of a directory's mosaic have when they are opened individually."""
        path = self.stack.path
        if path is None or len(self.stack.tiles) == 1 or not path.is_dir():
            return set()
        return {path / tile.name for tile in self.stack.tiles}

    @cached_property
    def fingerprint(self) -> str:
        """The result of `compute_fingerprint`."""
        return compute_fingerprint(self.stack)

    @cached_property
    def signature(self) -> str | None:
        """The result of `compute_file_signature`."""
        return compute_file_signature(self.stack)

    def get_identity(self, stored_source: ImageSource | None = None) -> PixelIdentity:
        """Return the pixel identity, reusing that of `stored_source` if its scene and file signature match."""
        if stored_source and self._matches_source(stored_source):
            self._identity = self._identity or stored_source.identity
        self._identity = self._identity or compute_identity(self.stack)
        return self._identity

    def create_source(self, stored_source: ImageSource | None = None) -> ImageSource:
        """Create the `ImageSource` of these images. The identity in `stored_source` is reused if it is still valid."""
        source = ImageSource(
            path=None,
            scene=self.stack.name,
            time=self.stack.time,
            grid=self.grid,
            axes=self.axes,
            has_legacy_grouping=self.has_legacy_grouping,
            signature=self.signature,
            fingerprint=self.fingerprint,
            identity=self.get_identity(stored_source),
        )
        return with_source_path(source, self.path, self._project.directory)

    def has_same_pixels(self, store: StackStore) -> bool:
        """Check whether the sampled pixels equal those of the stack in `store`. The time index may differ."""
        source = store.record.source
        if self.fingerprint != source.fingerprint:
            return False
        if source.identity:
            return self.get_identity(source).digest == source.identity.digest
        if self.stack.time != source.time:
            return False
        if not has_blank_fingerprint(self.stack):
            return True
        extracted_indices = sorted(index for index, record in store.tile_records.items() if record.origin)
        digest_matches = {
            matches_legacy_digest(self._project, store, tile_index, self.stack)
            for tile_index in extracted_indices[:MAX_LEGACY_TILE_COUNT]
        }
        digest_matches.discard(None)
        if digest_matches:
            return all(digest_matches)
        return PurePosixPath(self.stack.name).name == PurePosixPath(source.scene).name

    def count_shared_fields(self, store: StackStore) -> int:
        """Count the fields that this mosaic has in common with the mosaic in `store`."""
        source = store.record.source
        if self.stack.time != source.time or len(self.stack.tiles) == 1:
            return 0
        return len(match_fields(source.identity, self.get_identity()))

    def has_same_layout(self, store: StackStore) -> bool:
        """Check whether these fields cover the same pixels in y and x as the tiles in `store`."""
        record = store.record
        if record.origins and len(record.origins) != len(self.stack.tiles):
            return False
        return apply_origins(self.stack, record.origins).shape[1:] == TileLayout(record.cores).plane_shape

    def is_version_of(self, store: StackStore) -> bool:
        """Check whether these are the images of `store` after processing, or with some planes replaced."""
        source = store.record.source
        if self.stack.time != source.time or source.identity is None:
            return False
        return is_same_acquisition(self.get_identity(source), source.identity)

    def _matches_source(self, source: ImageSource) -> bool:
        key = (self.stack.name, self.stack.time, self.axes, self.signature, self.fingerprint)
        return key == (source.scene, source.time, source.axes, source.signature, source.fingerprint)
