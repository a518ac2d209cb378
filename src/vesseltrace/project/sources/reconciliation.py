"""Determine which of a project's stacks are matched, superseded or removed when a path is added."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from ...io.tile_configuration import is_configuration
from ...registration.tile_layout import TileGrid
from ..storage.records import ImageSource
from ..storage.stack_store import StackStore
from .candidate import Candidate
from .paths import was_loaded_from
from .resolver import SourceResolver


@dataclass(frozen=True)
class ReconciliationPlan:
    """The changes that `Project.add` makes for one path."""

    sources: dict[Candidate, ImageSource]  # of every scene and time point at the path
    matches: dict[Candidate, StackStore]  # the candidates that continue an existing stack
    # A mosaic that gains or loses fields, or gets another grid, is a new stack with its predecessor's corrections.
    predecessors: dict[Candidate, StackStore]
    removed_stores: set[StackStore]
    superseded_flags: dict[StackStore, bool]  # of the stacks that stay although no candidate matches them


def plan_reconciliation(
    resolver: SourceResolver, path: Path, grid: TileGrid | None, axes: str | None
) -> ReconciliationPlan:
    """Compare the images at `path` with the project's stacks. `Project.add` documents `grid` and `axes`."""
    candidates = resolver.list_current_candidates(path, grid, axes)
    has_skipped_files = bool(resolver.project.skipped[path])
    matches = _match_stacks(resolver, candidates)
    unmatched_stores = set(_list_covered_stacks(resolver, path, candidates)) - set(matches.values())
    # If a file was skipped, the missing images may be only temporarily unreadable.
    removed_stores = {store for store in unmatched_stores if not has_skipped_files and not store.has_user_data}
    superseded_flags = {
        store: _is_superseded(resolver, store, candidates) for store in unmatched_stores - removed_stores
    }
    newly_superseded_stores = [
        store
        for store in resolver.project.stack_stores
        if superseded_flags.get(store) and store.has_user_data and not store.record.superseded
    ]
    sources = {}
    predecessors = {}
    for candidate in candidates:
        if candidate in matches:
            sources[candidate] = candidate.create_source(matches[candidate].record.source)
            continue
        sources[candidate] = candidate.create_source()
        predecessor = max(newly_superseded_stores, key=candidate.count_shared_fields, default=None)
        if predecessor and candidate.count_shared_fields(predecessor):
            predecessors[candidate] = predecessor
    return ReconciliationPlan(sources, matches, predecessors, removed_stores, superseded_flags)


def _match_stacks(resolver: SourceResolver, candidates: Sequence[Candidate]) -> dict[Candidate, StackStore]:
    """Pair candidates with the project's stacks: exact matches before versions, stacks with user data first."""
    stores_by_fingerprint = defaultdict(list)
    stores_by_address = defaultdict(list)
    for store in resolver.project.stack_stores:
        source = store.record.source
        stores_by_fingerprint[source.grid, source.fingerprint].append(store)
        for address in resolver.list_addresses(source):
            stores_by_address[source.grid, source.time, address].append(store)
    matches: dict[Candidate, StackStore] = {}
    matched_stores: set[StackStore] = set()

    def iter_unmoved_stacks(candidate: Candidate) -> Iterator[StackStore]:
        for store in stores_by_address[candidate.grid, candidate.stack.time, candidate.address]:
            if store not in matched_stores and candidate.has_same_pixels(store):
                yield store

    def iter_moved_stacks(candidate: Candidate) -> Iterator[StackStore]:
        for store in stores_by_fingerprint[candidate.grid, candidate.fingerprint]:
            if (
                store not in matched_stores
                and candidate.has_same_pixels(store)
                and not resolver.has_unmoved_images(store)
            ):
                yield store

    def iter_versions(candidate: Candidate) -> Iterator[StackStore]:
        for store in stores_by_address[candidate.grid, candidate.stack.time, candidate.address]:
            current_candidate = None if store in matched_stores else resolver.find_current_candidate(store)
            # An unchanged file that is read with other axes shares planes with the stack, but is not a version of it.
            has_changed = (
                current_candidate
                and current_candidate.stack.path == candidate.stack.path
                and not current_candidate.has_same_pixels(store)
            )
            if has_changed and candidate.is_version_of(store):
                yield store

    passes = [
        *product((True, False), (iter_unmoved_stacks, iter_moved_stacks)),
        *product((True, False), (iter_versions,)),
    ]
    for (has_user_data, iter_stacks), candidate in product(passes, candidates):
        if candidate in matches:
            continue
        for store in iter_stacks(candidate):
            if store.has_user_data == has_user_data:
                matches[candidate] = store
                matched_stores.add(store)
                break
    return matches


def _list_covered_stacks(resolver: SourceResolver, path: Path, candidates: Sequence[Candidate]) -> list[StackStore]:
    """List the stacks whose images were at `path`, whether they were added by their file or by its directory."""
    addresses = {candidate.address for candidate in candidates}
    stack_paths = {candidate.stack.path for candidate in candidates}
    field_addresses = {address for candidate in candidates for address in candidate.field_addresses}
    parent_addresses = {parent for address in addresses for parent in address.parents}

    def is_covered(store: StackStore) -> bool:
        source = store.record.source
        primary_addresses = resolver.list_addresses(source)[:1]
        if was_loaded_from(source, path, resolver.project.directory):
            return True
        if not field_addresses.isdisjoint(primary_addresses):
            return True
        source_paths = resolver.list_paths(source)
        if source_paths and is_covered_directory(store, source_paths[0]):
            return True
        # Files that differ only in their suffix have the same address.
        return not addresses.isdisjoint(primary_addresses) and resolver.locate_images(store) in (None, *stack_paths)

    def is_covered_directory(store: StackStore, source_path: Path) -> bool:
        directory = source_path.parent if is_configuration(source_path) else source_path
        if directory not in parent_addresses:
            return False
        if len(store.record.cores) > 1:  # the candidates may be the fields of its mosaic
            mosaic = resolver.find_current_candidate(store)
            if mosaic and not addresses.isdisjoint(mosaic.field_addresses):
                return True
        # Its directory was reread, as a part of `path`.
        return source_path.is_dir() and source_path.is_relative_to(path)

    return list(filter(is_covered, resolver.project.stack_stores))


def _is_superseded(resolver: SourceResolver, store: StackStore, candidates: Sequence[Candidate]) -> bool:
    """Check whether the images of the unmatched `store` are now part of any of `candidates`."""
    if all(candidate.grid != store.record.source.grid for candidate in candidates):
        return True
    if any(candidate.has_same_pixels(store) or candidate.count_shared_fields(store) for candidate in candidates):
        return True
    location = resolver.locate_images(store)
    if location is None:
        return False
    stack_paths = {candidate.stack.path or candidate.path for candidate in candidates}
    return any(location.is_relative_to(path) or path.is_relative_to(location) for path in stack_paths)
