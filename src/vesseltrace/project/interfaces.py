"""The parts of `Project` that the modules below it use. They depend on these protocols to avoid an import cycle."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..errors import InputError
from ..image.stack import Stack
from .storage.records import ProjectSettings
from .storage.stack_store import StackStore

SpecimenT = TypeVar("SpecimenT")


class StoredProject(Protocol):
    """The records of a project, which are all that is needed to find and check its images."""

    settings: ProjectSettings
    skipped: dict[Path, list[InputError]]

    @property
    def directory(self) -> Path: ...
    @property
    def stack_stores(self) -> list[StackStore]: ...
    def remove_stack(self, store: StackStore) -> None: ...


class SpecimenOwner(StoredProject, Protocol[SpecimenT]):
    """The type of `Specimen.project`. `Project` documents the members."""

    specimens: list[SpecimenT]
    saves_extractions: bool

    @property
    def is_temporary(self) -> bool: ...
    @property
    def read_only_reason(self) -> str: ...
    def configure(self, **changes: Any) -> None: ...
    def transaction(self, is_user_data: bool = True) -> AbstractContextManager[None]: ...
    def relocate(self, specimen: SpecimenT, path: str | Path) -> None: ...
    def update_embedded_image(self, specimen: SpecimenT, stack: Stack) -> None: ...
    def close(self) -> None: ...
