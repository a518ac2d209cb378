"""Open the images of a project's stacks, and update their records when the files have moved."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...errors import InputError
from ...image.stack import Stack
from ..interfaces import StoredProject
from ..storage.stack_store import StackStore
from .candidate import Candidate
from .images import StackImages
from .paths import SourceNotFoundError, compute_file_signature
from .resolver import SourceResolver

LEGACY_READER_ADVICE = (
    ". If it is the same stack, which was processed or which an earlier release misread, select it again"
    " (in napari, or with Project.relocate) and extract again. The corrections are kept"
)


class ImageLoader:
    """Open the images of all stacks of `project` through one `resolver`, so that each path is read once."""

    def __init__(self, project: StoredProject) -> None:
        self._project = project
        self.resolver = SourceResolver(project)

    def reset_resolver(self) -> SourceResolver:
        """Replace `resolver` with a new one, which rereads the disk, and return it."""
        resolver = SourceResolver(self._project)
        self.resolver = resolver
        return resolver

    def open_images(self, images: StackImages, requested_paths: Sequence[Path] = ()) -> Stack:
        """Open a stack's files at one of `requested_paths`, or else at the paths from `resolver.list_paths`.

        Raises
        ------
        SourceNotFoundError
            If no path contains them.
        """
        store = images.store
        source = store.record.source
        cause = "the path does not exist"
        for path in requested_paths or self.resolver.list_paths(source):
            try:
                if candidate := self.resolver.find_candidate(path, store, is_requested=bool(requested_paths)):
                    if requested_paths:
                        self._remove_duplicate_stack(store, candidate)
                    return self._assign_candidate(images, candidate)
                cause = f"{path} holds other images. Restore the file, or extract it as a new stack"
                if source.identity is None:
                    cause += LEGACY_READER_ADVICE
            except InputError as error:
                cause = str(error).rstrip(".")
        raise SourceNotFoundError(f"Can't find the images of {store.record.name}, last seen at {source.path}: {cause}.")

    def reopen_images(self, images: StackImages) -> None:
        """Reopen a stack's files, after they have changed."""
        # The resolver may have opened the changed directory for another stack already.
        with suppress(SourceNotFoundError):
            if compute_file_signature(self.open_images(images)) == images.store.record.source.signature:
                return
        self.reset_resolver()
        self.open_images(images)

    def relocate_images(self, images: StackImages, path: Path) -> Path:
        """Open a stack's files in `path`, at `path` or in `path.parent`, and return their new stored path."""
        self.reset_resolver()
        search_paths = (path / _get_stored_path(images).name, path, path.parent)
        self.open_images(images, [search_path for search_path in search_paths if search_path.exists()])
        return _get_stored_path(images)

    def follow_relocation(self, images: StackImages, old_path: Path, new_path: Path) -> None:
        """If the files of `images` are missing, try to open them by applying the move from `old_path` to `new_path`."""
        stored_path = _get_stored_path(images)
        if not stored_path.is_relative_to(old_path.parent) or self.resolver.list_paths(images.store.record.source):
            return
        if stored_path != old_path:
            new_path = new_path.parent / stored_path.relative_to(old_path.parent)
        with suppress(SourceNotFoundError):
            self.open_images(images, [new_path])

    def _remove_duplicate_stack(self, store: StackStore, candidate: Candidate) -> None:
        """Remove the stack that `Project.add` created for `candidate` as a duplicate of `store`, if it has no edits."""
        duplicate_store = self.resolver.find_duplicate_store(candidate, store)
        if (
            duplicate_store is None
            or duplicate_store.has_user_data
            or duplicate_store.record.source.scene != candidate.stack.name
        ):
            return
        if self.resolver.locate_images(duplicate_store) == candidate.stack.path:
            self._project.remove_stack(duplicate_store)

    def _assign_candidate(self, images: StackImages, candidate: Candidate) -> Stack:
        old_source = images.store.record.source
        # `Project.add` compares the scene's name to detect a rename.
        source = candidate.create_source(old_source).with_fields(scene=old_source.scene)
        images.set_images(candidate.stack, source)
        self.resolver.claim_candidate(candidate, images.store)
        return candidate.stack


def _get_stored_path(images: StackImages) -> Path:
    return Path(images.store.record.source.path or "")
