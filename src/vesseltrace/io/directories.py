"""Group the images of a directory into stacks: planes of a stack, tiles of a mosaic, or unrelated stacks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import AmbiguousInputError, InputError
from ..image.stack import Stack
from ..registration.joining import join_fields
from ..registration.tile_layout import TileGrid, build_mosaic, group_by_stage_position, split_mosaic
from .axes import resolve_axes
from .axes_scope import AxesScope
from .directory_listing import list_entries, make_natural_sort_key
from .format_detection import (
    FORMAT_NAMES,
    detect_format,
    find_member_paths,
    get_absolute_path,
    is_image_directory,
    read_file,
    translate_read_errors,
)
from .lazy_arrays import get_image_stem
from .plane_sequences import assemble_planes
from .sidecar_files import is_sidecar_directory, is_sidecar_file, remove_previews
from .tile_configuration import (
    TileEntry,
    find_configuration,
    find_other_mosaic_tiles,
    is_configuration,
    read_configuration,
    resolve_origins,
)

MAX_DIRECTORY_DEPTH = 2


def disambiguate_names(stacks: Sequence[Stack]) -> list[Stack]:
    """Append a scene index to the names that several stacks share."""
    name_counts = Counter(stack.name for stack in stacks)
    next_indices = Counter[str]()
    renamed_stacks = []
    for stack in stacks:
        if name_counts[stack.name] > 1:
            renamed_stacks.append(replace(stack, name=f"{stack.name} scene {next_indices[stack.name]}"))
            next_indices[stack.name] += 1
        else:
            renamed_stacks.append(stack)
    return renamed_stacks


def combine_errors(errors: Sequence[InputError]) -> InputError:
    """Return one InputError that concatenates the messages of `errors`."""
    return errors[0] if len(errors) == 1 else InputError(" ".join(map(str, errors)))


@dataclass
class SceneReader:
    """Opens a file, a directory or a TileConfiguration, and groups its images into stacks.

    Attributes
    ----------
    scope : AxesScope
        The user's labels for the files' axes.
    skipped : list of InputError
        One error for each unreadable file that the other stacks don't depend on.
    """

    scope: AxesScope = field(default_factory=AxesScope)
    skipped: list[InputError] = field(default_factory=list)
    _opened_paths: set[Path] = field(default_factory=set)  # absolute; these are opened through another file
    _stacks_by_file: dict[Path, list[Stack]] = field(default_factory=dict)  # shared by both passes

    def collect_ambiguities(self, path: Path, grid: TileGrid | None = None) -> None:
        """Limit `scope` to the ambiguous images at `path`, if there are any."""
        if self.scope.axes is None:
            return
        scope = replace(self.scope, is_collecting=True)
        with suppress(InputError):  # `read_scenes` raises the errors that `axes` does not resolve
            SceneReader(scope, _stacks_by_file=self._stacks_by_file).read_scenes(path, grid)
        self.scope = replace(scope, is_collecting=False)

    def read_scenes(self, path: Path, grid: TileGrid | None = None) -> list[Stack]:
        """Return the stacks at `path`, with their tiles at the stated positions."""
        if grid:
            fields = self.read_fields(path)
            if self.skipped and len(fields) != grid.rows * grid.columns:
                raise combine_errors(self.skipped)
            return [grid.build_mosaic(get_image_stem(path), fields)]
        if is_configuration(path):
            self._exclude_other_mosaics(path)
            return self._read_configured_mosaic(path, 0)
        if is_image_directory(path):
            return self._require_stacks(path, self._read_directory(path, 0))
        return self._join_fields(get_image_stem(path), self.read_fields(path), is_one_scan=True)

    def read_fields(self, path: Path) -> list[Stack]:
        """Return the stacks of a file or directory in the order of their names, without joining them."""
        if is_image_directory(path):
            return self._require_stacks(path, self._read_entries(path, 0))
        return self._resolve_axes(self._read_cached_file(path))

    def _resolve_axes(
        self, stacks: Sequence[Stack], resolved: Collection[Stack] = (), skip_incompatible: bool = False
    ) -> list[Stack]:
        return resolve_axes(stacks, self.scope, resolved, skip_incompatible)

    def _join_fields(self, name: str, stacks: Sequence[Stack], is_one_scan: bool = False) -> list[Stack]:
        return join_fields(name, stacks, is_one_scan)

    def _resolve_origins(self, path: Path, entries: list[TileEntry], tiles: list[Stack]) -> list[tuple[float, ...]]:
        return resolve_origins(path, entries, tiles)

    def _require_stacks(self, directory: Path, stacks: list[Stack]) -> list[Stack]:
        if stacks:
            return stacks
        if self.skipped:
            raise combine_errors(self.skipped)
        raise InputError(f"{directory} contains no images in a known format: {FORMAT_NAMES}.")

    def _read_directory(self, directory: Path, depth: int) -> list[Stack]:
        if configuration_path := find_configuration(directory):
            if self._exclude_other_mosaics(configuration_path):
                raise InputError(f"{directory} contains TileConfigurations of several mosaics. Open each separately.")
            return self._read_configured_mosaic(configuration_path, depth)
        return self._join_directory(directory, self._read_entries(directory, depth))

    def _exclude_other_mosaics(self, configuration_path: Path) -> bool:
        """Exclude the tiles of other configurations in the same directory, and return whether there are any."""
        tile_paths = find_other_mosaic_tiles(configuration_path)
        self._opened_paths.update(map(get_absolute_path, tile_paths))
        return bool(tile_paths)

    def _join_directory(self, directory: Path, stacks: list[Stack]) -> list[Stack]:
        stacks = self._join_file_scans(directory, stacks)
        if any("[" in stack.name for stack in stacks):  # this module imports slowly
            from .formats.lavision import join_tiles

            stacks = join_tiles(stacks)
        return self._join_fields(get_image_stem(directory), stacks)

    def _join_file_scans(self, directory: Path, stacks: list[Stack]) -> list[Stack]:
        """Join the fields within each multi-field file, and prevent joins between fields of different files."""
        stacks_by_source: dict[Path | Stack, list[Stack]] = defaultdict(list)
        for stack in stacks:
            is_scan_field = stack.shape[0] > 1 and stack.path and stack.path != directory
            stacks_by_source[stack.path if stack.path and is_scan_field else stack].append(stack)
        joined_stacks = []
        for source, fields in stacks_by_source.items():
            if (
                isinstance(source, Stack)
                or len(fields) == 1
                or source.parent != directory
                or is_image_directory(source)
            ):
                joined_stacks += fields
                continue
            spans_directory = len(fields[0].source_files) > 1 and len(fields) == len(stacks)
            name = get_image_stem(directory if spans_directory else source)
            for scan in self._join_fields(name, fields, is_one_scan=True):
                keeps_stage = len(scan.tiles) > 1 or scan.source_files
                joined_stacks.append(scan if keeps_stage else replace(scan, stage=None))
        return joined_stacks

    def _read_configured_mosaic(self, configuration_path: Path, depth: int) -> list[Stack]:
        """Return the mosaic that a TileConfiguration describes, followed by the directory's other images."""
        directory = configuration_path.parent
        entries = read_configuration(configuration_path)
        entries.sort(key=lambda entry: (make_natural_sort_key(str(entry.file)), entry.scene))
        series_by_file: dict[Path, list[Stack]] = {}
        for file, scene, _ in entries:
            if file not in series_by_file:
                # Fiji counts each tile of a tile scan as a series.
                series = [tile for stack in self.read_fields(file) for tile in split_mosaic(stack)]
                series_by_file |= dict.fromkeys([file, *series[0].source_files], series)
            if scene >= len(series_by_file[file]):
                raise InputError(
                    f"{configuration_path} references series {scene} of {file.name}, which has no such series."
                )
        tiles = [series_by_file[file][scene] for file, scene, _ in entries]
        listed_tiles = set(tiles)
        if len(listed_tiles) < len(tiles):
            raise InputError(
                f"{configuration_path} lists several files of one multi-file image."
                " Give each line the series number of its tile, as in: name.ome.tif; 3; (x, y)."
                " Or remove the configuration, to use the files' own positions."
            )
        stack = build_mosaic(
            get_image_stem(directory), tiles, self._resolve_origins(configuration_path, entries, tiles)
        )

        all_series = dict.fromkeys(tile for series in series_by_file.values() for tile in series)
        self._opened_paths.update(map(get_absolute_path, series_by_file))
        other_stacks = self._read_entries(directory, depth)
        return [stack, *other_stacks, *(tile for tile in all_series if tile not in listed_tiles)]

    def _read_entries(self, directory: Path, depth: int) -> list[Stack]:
        """Return the stacks of a directory's files and subdirectories, with single planes stacked."""
        paths = list_entries(directory)
        self._exclude_members(paths)
        stacks: list[Stack] = []
        nested_stacks: set[Stack] = set()
        formats: dict[Path, str | None] = {}
        file_errors: list[InputError] = []
        for path in (path for path in paths if not self._is_opened(path)):
            try:
                with translate_read_errors(path):
                    formats[path] = detect_format(path)
                    if not formats[path] and path.is_dir():
                        subdirectory_stacks = self._read_subdirectory(path, depth + 1)
                        nested_stacks.update(subdirectory_stacks)
                        stacks += subdirectory_stacks
                    elif formats[path] not in (None, "dicom"):
                        stacks += self._read_file(path)
            except AmbiguousInputError:
                raise
            except InputError as error:
                self._opened_paths.update(map(get_absolute_path, getattr(error, "source_files", ())))
                if formats.get(path):
                    file_errors.append(error)
                else:
                    self.skipped.append(error)
        self._report_unknown_files(paths, formats)
        stacks = self._remove_previews(stacks, [path for path in paths if path not in formats])

        direct_stacks = [stack for stack in stacks if stack not in nested_stacks]
        has_planes = any(stack.shape[0] == 1 for stack in direct_stacks)
        # Skipping an unreadable plane or tile would produce an incorrect stack, so the error is raised.
        if file_errors and (has_planes or self._has_mosaic(directory, direct_stacks)):
            raise combine_errors(file_errors)
        self.skipped += file_errors
        dicom_paths = [path for path, format_name in formats.items() if format_name == "dicom"]
        if dicom_paths:
            from .formats.dicom import read_series

            with translate_read_errors(directory):
                stacks += [replace(stack, path=directory) for stack in read_series(directory, dicom_paths)]
        stacks = self._assemble_planes(directory, stacks)
        # The `axes` override may apply only to another directory, or only to the assembly of the planes.
        return self._resolve_axes(stacks, nested_stacks, skip_incompatible=bool(depth or nested_stacks or has_planes))

    def _assemble_planes(self, directory: Path, stacks: list[Stack]) -> list[Stack]:
        return assemble_planes(directory, stacks, self.scope)

    def _has_mosaic(self, directory: Path, stacks: list[Stack]) -> bool:
        return len(self._join_fields(get_image_stem(directory), stacks)) < len(stacks)

    def _remove_previews(self, stacks: list[Stack], opened_paths: list[Path]) -> list[Stack]:
        return remove_previews(stacks, [get_image_stem(path) for path in opened_paths])

    def _read_cached_file(self, path: Path) -> list[Stack]:
        if path not in self._stacks_by_file:
            self._stacks_by_file[path] = disambiguate_names(read_file(path))
        return self._stacks_by_file[path]

    def _read_file(self, path: Path) -> list[Stack]:
        stacks = self._read_cached_file(path)
        source_files = set[Path]().union(*(stack.source_files for stack in stacks))
        self._opened_paths.update(map(get_absolute_path, source_files))
        return stacks

    def _read_subdirectory(self, directory: Path, depth: int) -> list[Stack]:
        """Return the stacks of `directory`, prefixed with its name because sibling directories may repeat filenames."""
        if depth <= MAX_DIRECTORY_DEPTH:
            stacks = self._read_directory(directory, depth)
            stem = get_image_stem(directory)
            prefix = f"{directory.name}/"
            return [stack if stack.name == stem else replace(stack, name=prefix + stack.name) for stack in stacks]
        paths = list_entries(directory)
        self._exclude_members(paths)
        for path in (path for path in paths if not self._is_opened(path)):
            if path.is_dir() or detect_format(path) or not is_sidecar_file(path, ()):
                raise InputError(
                    f"{directory} is more than {MAX_DIRECTORY_DEPTH} directories deep, and was not read."
                    " Open it separately."
                )
        return []

    def _exclude_members(self, paths: Sequence[Path]) -> None:
        """Exclude the files and directories that are parts of, or sidecar data of, the images at `paths`."""
        self._opened_paths |= find_member_paths(paths)
        self._opened_paths.update(get_absolute_path(path) for path in paths if is_sidecar_directory(path))

    def _is_opened(self, path: Path) -> bool:
        return get_absolute_path(path) in self._opened_paths

    def _report_unknown_files(self, paths: Sequence[Path], formats: dict[Path, str | None]) -> None:
        """Add an error to `skipped` for each file of no known format that may be an image."""
        unknown_paths = [path for path in formats if not (formats[path] or path.is_dir() or self._is_opened(path))]
        if not unknown_paths:
            return
        image_paths = [path for path in paths if formats.get(path) or self._is_opened(path)]
        image_names = {name.lower() for path in image_paths for name in (path.name, path.stem, get_image_stem(path))}
        for path in unknown_paths:
            if not is_sidecar_file(path, image_names):
                self.skipped.append(
                    InputError(
                        f"{path} is not an image in a known format: {FORMAT_NAMES}."
                        " Convert it to OME-TIFF with Fiji, or move it out of the directory."
                    )
                )


@dataclass
class _LegacyReader(SceneReader):
    """Groups images as releases up to 0.3.0 did: by names and positions only, with the declared axes."""

    joins_each_file: bool = True  # False before 0.3.0

    def _assemble_planes(self, directory: Path, stacks: list[Stack]) -> list[Stack]:
        return assemble_planes(directory, stacks, None)

    def _resolve_axes(self, stacks: Sequence[Stack], *_: Any, **__: Any) -> list[Stack]:
        return list(stacks)

    def _join_fields(self, name: str, stacks: Sequence[Stack], is_one_scan: bool = False) -> list[Stack]:
        return group_by_stage_position(name, stacks)

    def _join_directory(self, directory: Path, stacks: list[Stack]) -> list[Stack]:
        if self.joins_each_file:
            stacks = self._join_file_scans(directory, stacks)
        return group_by_stage_position(get_image_stem(directory), stacks)

    def _resolve_origins(self, path: Path, entries: list[TileEntry], tiles: list[Stack]) -> list[tuple[float, ...]]:
        return [entry.origin for entry in entries]

    def _exclude_members(self, paths: Sequence[Path]) -> None:
        pass

    def _exclude_other_mosaics(self, configuration_path: Path) -> bool:
        return False

    def _remove_previews(self, stacks: list[Stack], opened_paths: list[Path]) -> list[Stack]:
        return stacks


def read_legacy_mosaics(path: Path, grid: TileGrid | None = None) -> Iterator[Stack]:
    """Yield the stacks of `path` as earlier releases grouped them, for stored projects. Suppresses InputError."""
    for joins_each_file in (True, False):
        with suppress(InputError), translate_read_errors(path):
            yield from disambiguate_names(_LegacyReader(joins_each_file=joins_each_file).read_scenes(path, grid))
    with suppress(InputError), translate_read_errors(path):
        yield from _LegacyReader().read_fields(path)
