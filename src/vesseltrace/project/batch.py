"""Extract or export many stacks with the same settings. An error in one stack does not stop the others."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.edge_array import from_edge_array
from ..image.channels import format_roles
from ..image.grid import Spacing
from ..io.swc import read_swc_header, validate_units
from ..registration.tile_layout import TileGrid
from ..settings import EXPORT_FORMATS
from ..utils.files import atomic_write, sanitize_filename
from ..utils.progress import ProgressCallback, ignore_progress, scale_progress
from .channels import resolve_channel, resolve_vessel_channel
from .completeness import list_traced_channels
from .export import ExportSelection, export_file
from .extraction import ExtractionBackend, extract_tiles
from .outcomes import Outcome, run_isolated
from .project import Project
from .spacing import check_spacing
from .specimen import Specimen
from .swc.exchange import export_swc_text

MAP_EXPORT_START_FRACTION = 0.9  # of a stack's progress


@dataclass(frozen=True)
class BatchExtraction:
    """The options of `vesseltrace extract`, which `run` applies to each stack."""

    project: Project
    roles: Mapping[str, int | str] = field(default_factory=dict)  # for these stacks, and those added later
    spacing: Spacing | None = None  # overrides that of the files
    grid: TileGrid | None = None
    units: str | None = None  # by default those of the existing SWC file, or voxels
    overwrite: bool = False
    keep_maps: bool = False
    backend: ExtractionBackend = ExtractionBackend()  # noqa: RUF009
    axes: str | None = None  # overrides that of the files
    foreground: str | None = None  # the values of these masks that are vessel
    setting_changes: Mapping[str, Any] = field(default_factory=dict)  # stored unless every stack raises

    def run(self, paths: Sequence[Path], progress: ProgressCallback = ignore_progress) -> Iterator[Outcome]:
        """Write an SWC for every scene and time point. Yield a result line or an `InputError` for each."""
        paths = list(dict.fromkeys(paths))
        previous_specimens = self.project.specimens
        for path_index, path in enumerate(paths):
            specimens = run_isolated(path, partial(self.project.add, path, self.grid, axes=self.axes))
            if isinstance(specimens, InputError):
                yield specimens
                continue
            yield from self.project.skipped[path.resolve()]
            path_progress = scale_progress(progress, path_index / len(paths), (path_index + 1) / len(paths))
            for index, specimen in enumerate(specimens):
                stack_progress = scale_progress(path_progress, index / len(specimens), (index + 1) / len(specimens))
                yield run_isolated(specimen.name, partial(self._extract_specimen, specimen, stack_progress))

        names = {specimen.name for specimen in self.project.specimens}
        removed_names = [specimen.name for specimen in previous_specimens if specimen.name not in names]
        for name in removed_names:
            yield f"{name} has left the project: its images are missing or regrouped, and it had no corrections."

    def _extract_specimen(self, specimen: Specimen, progress: ProgressCallback) -> str:
        """Apply the options, extract the stack, write its files, and return the result line."""
        swc_path = self.project.directory / f"{sanitize_filename(specimen.name)}.swc"
        with self._restore_settings_on_error(specimen):
            self._assign_roles(specimen)
            roles = dict.fromkeys(["vessels", *self.roles])
            channels = {role: resolve_channel(specimen, role, specimen.get_roles().get(role)) for role in roles}
            if specimen.traced_tile_indices:
                self._check_file_replaceable(specimen, swc_path)
            self.project.configure(**self.setting_changes)
            # The stored `foreground` is valid only for the channel that was traced.
            has_new_channel = bool(set(list_traced_channels(specimen)) - {channels["vessels"]})
            if self.foreground is not None or has_new_channel:
                specimen.update_record(foreground=self.foreground)
            if self.spacing:
                specimen.set_spacing(self.spacing)
            check_spacing(specimen)
            stop_fraction = MAP_EXPORT_START_FRACTION if self.keep_maps else 1
            extract_tiles(specimen, progress=scale_progress(progress, 0, stop_fraction), workers=self.backend)

        self._check_file_replaceable(specimen, swc_path)
        content = self._encode_swc(specimen, swc_path)
        with atomic_write(swc_path) as partial_path:
            partial_path.write_bytes(content)
        specimen.update_record(exported=specimen.record.exported | {swc_path.name: hashlib.sha256(content).hexdigest()})
        selection = ExportSelection.from_specimen(specimen)
        if self.keep_maps:
            maps_path = swc_path.with_name(selection.make_filename("maps"))
            export_file(selection, "maps", maps_path, progress=scale_progress(progress, MAP_EXPORT_START_FRACTION, 1))
        _check_completeness(selection, swc_path)
        return (
            f"{swc_path}: {from_edge_array(selection.edge_array).describe()}; {format_roles(specimen.stack, channels)}"
        )

    @contextmanager
    def _restore_settings_on_error(self, specimen: Specimen) -> Iterator[None]:
        """Restore the settings of the project and its stacks if the block fails before it changes a tile."""
        previous_settings = self.project.settings
        previous_roles = {other_specimen: other_specimen.record.roles for other_specimen in self.project.specimens}
        previous_spacing = specimen.record.spacing
        previous_foreground = specimen.record.foreground
        previous_revision = specimen.revision
        try:
            yield
        except Exception:
            if specimen.revision == previous_revision:
                self.project.configure(**dict(previous_settings))
                for other_specimen, roles in previous_roles.items():
                    if other_specimen.record.roles != roles:
                        other_specimen.update_record(roles=roles)
                specimen.update_record(foreground=previous_foreground)
                if previous_spacing:
                    specimen.set_spacing(previous_spacing)
            raise

    def _assign_roles(self, specimen: Specimen) -> None:
        """Store `roles`. Other extracted stacks keep their channels, so that their results do not change."""
        previous_roles = self.project.settings.roles
        changed_roles = [role for role, choice in self.roles.items() if choice != previous_roles.get(role)]
        if replaced_roles := {role: previous_roles.get(role) for role in changed_roles}:
            for other_specimen in self.project.specimens:
                if other_specimen.traced_tile_indices:
                    other_specimen.update_record(roles=replaced_roles | other_specimen.record.roles)
        self.project.configure(roles=previous_roles | dict(self.roles))
        retained_roles = {role: choice for role, choice in specimen.record.roles.items() if role not in self.roles}
        specimen.update_record(roles=retained_roles)

    def _encode_swc(self, specimen: Specimen, swc_path: Path) -> bytes:
        is_in_um = swc_path.is_file() and read_swc_header(swc_path).get("units") == ["um"]
        units = self.units or ("um" if is_in_um else "voxel")
        selection = ExportSelection.from_specimen(specimen)
        return export_swc_text(
            specimen, selection.edge_array, selection.region, units, None, selection.build_metadata()
        ).encode()

    def _check_file_replaceable(self, specimen: Specimen, swc_path: Path) -> None:
        """Raise `InputError` if `swc_path` was modified by another program and `overwrite` is False."""
        if self.overwrite or not swc_path.is_file():
            return
        content = swc_path.read_bytes()
        written_digests = {
            other_specimen.record.exported.get(swc_path.name) for other_specimen in self.project.specimens
        }
        is_unmodified = hashlib.sha256(content).hexdigest() in written_digests
        if not is_unmodified and content != self._encode_swc(specimen, swc_path):
            raise InputError(f"{swc_path} has been changed by another program. Move it, or add --overwrite.")


@dataclass(frozen=True)
class BatchExport:
    """The options of `vesseltrace export`, which `run` applies to each stack."""

    output_directory: Path
    kinds: Sequence[str] = ("swc",)  # of `EXPORT_FORMATS`
    tile_index: int | None = None  # by default the whole stack
    units: str = "voxel"
    overwrite: bool = False

    def __post_init__(self) -> None:
        validate_units(self.units)
        if unknown_formats := [export_format for export_format in self.kinds if export_format not in EXPORT_FORMATS]:
            raise InputError(f"Can't export '{unknown_formats[0]}': choose from {', '.join(EXPORT_FORMATS)}.")

    def run(self, project: Project, progress: ProgressCallback = ignore_progress) -> Iterator[Outcome]:
        """Write each format for each stack. Yield a result line or an `InputError` for each file."""
        if not project.specimens:
            yield InputError(f"{project.directory} contains no stacks.")
        for specimen in project.specimens:
            selection = run_isolated(specimen.name, partial(self._select_edges, specimen))
            if isinstance(selection, InputError):
                yield selection
                continue
            for export_format in dict.fromkeys(self.kinds):
                yield run_isolated(specimen.name, partial(self._write_file, selection, export_format, progress))

    def _select_edges(self, specimen: Specimen) -> ExportSelection:
        if self.tile_index is None:
            return ExportSelection.from_specimen(specimen)
        return ExportSelection.from_tile(specimen, self.tile_index)

    def _write_file(self, selection: ExportSelection, export_format: str, progress: ProgressCallback) -> str:
        """Write one file, and return the result line."""
        specimen = selection.specimen
        path = self.output_directory / selection.make_filename(export_format)
        if path.exists() and not self.overwrite:
            raise InputError(f"{path} already exists. Choose another --out, or add --overwrite.")
        if export_format == "image":
            roles = {"vessels": resolve_vessel_channel(specimen)}
            export_file(selection, export_format, path, self.units, progress)
            return f"{path}: {format_roles(specimen.stack, roles)}"
        if all(specimen.get_tile_record(index).state == "new" for index in specimen.tiles):
            raise InputError(f"{specimen.name} is not extracted, so it has no {export_format} to export.")
        export_file(selection, export_format, path, self.units, progress)
        _check_completeness(selection, path)
        channel_labels = selection.build_metadata().get("vessel_channel")
        return f"{path}: vessels in {channel_labels}" if channel_labels else f"{path}: vessels traced by hand"


def _check_completeness(selection: ExportSelection, written_path: Path) -> None:
    """Raise `InputError` if the `selection` that was written to `written_path` is incomplete or stale."""
    if selection.incompleteness:
        raise InputError(f"{written_path} was written, but {selection.incompleteness}")
