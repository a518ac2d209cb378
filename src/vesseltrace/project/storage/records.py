"""The records of a project, its stacks and their tiles.

Each record is stored as JSON, so the field names, including those of nested classes, are part of the file format.
"""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from ...networks.catalog import DEFAULT_MODEL
from ...registration.tile_layout import TileGrid
from ...settings import MeasureSettings, TraceSettings

TILE_STATES = ("new", "extracted", "corrected", "approved", "excluded")
CHANNEL_ROLES = ("vessels", "tumour", "perfusion")


class Record(BaseModel, frozen=True):
    """An immutable, validated value that is stored as JSON."""

    STORAGE_KEY: ClassVar[str]  # of a record that is a row of the table "notes"

    def with_fields(self, **changes: Any) -> Any:
        """Return a validated copy with `changes` to its fields."""
        return self.model_validate(dict(self) | changes)


class ProjectSettings(Record, frozen=True):
    """The settings that apply to all stacks."""

    STORAGE_KEY = "settings"

    roles: dict[str, int | str] = {}  # the channel of each of `CHANNEL_ROLES`, by index or name
    model: str | None = DEFAULT_MODEL  # a name, or a path relative to the project directory; None traces masks
    trace: TraceSettings = TraceSettings()
    measure: MeasureSettings = MeasureSettings()
    foreground: str | None = None  # the values of a mask that are vessel; None infers them for each stack


class ViewStateRecord(Record, frozen=True):
    """The stack index, tile index and view that were last displayed."""

    STORAGE_KEY = "place"

    stack: int = 0
    tile: int = 0
    view: dict[str, Any] = {}


class PixelIdentity(Record, frozen=True):
    """Digests of planes sampled from every channel of every field. They do not depend on names or positions."""

    digest: str  # of all samples
    shape_digest: str  # of the fields' shapes
    sample_digests: list[str]  # of each sample that is not constant
    patterns: list[str]  # for each channel, the sign of the coarse Laplacian, which a change of gain preserves
    field_digests: list[str] = []  # of the middle plane of each field of a mosaic, in all channels


class ImageSource(Record, frozen=True):
    """The location and identity of a stack's images."""

    path: str | None  # None until an image that has no file is copied in
    relative: str | None = None  # to the project directory
    scene: str  # the name of the stack at `path`
    time: int = 0
    grid: TileGrid | None = None
    axes: str | None = None  # as specified by the user
    has_legacy_grouping: bool = False  # only `read_legacy_mosaics` still groups its files like this
    fingerprint: str  # of channel 0 only, so different stacks can share it
    identity: PixelIdentity | None = None  # None in records of release 0.3.0, until the images are opened
    signature: str | None = None  # of the files' sizes and times when `identity` was computed


class SpotCheckResult(Record, frozen=True):
    """The model's scores against a manual tracing of a box."""

    tile: int
    box_voxels: list[list[float]]
    traced_um: float
    found_um: float
    skeleton_error_um: float
    f1_5um: float


class StackRecord(Record, frozen=True):
    """The name, source, geometry and per-stack settings of one stack."""

    name: str
    source: ImageSource
    spacing: tuple[float, float, float] | None
    file_spacing: tuple[float, float, float] | None = None  # as last read from the file
    roles: dict[str, int | str | None] = {}  # take precedence over `ProjectSettings.roles`; None unsets a role
    former_spacings: list[tuple[float, float, float]] = []  # tiles may have been extracted with these
    stack_ids: list[str] = []  # that SWC files of this stack may name, the current one first
    foreground: str | None = None  # takes precedence over `ProjectSettings.foreground`
    array_signature: str | None = None  # a digest of the pixels, if they came from memory and not from a file
    superseded: bool = False  # its images now belong to another stack of the project
    archived: bool = False  # a backup from before its fields' positions changed
    shape: tuple[int, ...] | None = None  # z, y, x in voxels
    cores: list[tuple[int, int, int, int]]  # each tile's start and stop in y, then in x
    origins: list[tuple[int, int, int]] | None = None  # of the fields in voxels, once they are registered
    file_origins: list[tuple[int, int, int]] | None = None  # as read from the files, before registration
    ranges: dict[str, tuple[float, float]] = {}  # the intensities normalized to 0 and 1, by channel: "1" or "1 dark"
    exported: dict[str, str] = {}  # the digests of SWC files that were written into the project, by name
    spot_checks: list[SpotCheckResult] = []
    outline: list[tuple[float, float]] = []  # the polygon that the user drew, as y, x in pixels

    def get_roles(self, settings: ProjectSettings) -> dict[str, int | str]:
        """Return the channel of each role. Per-stack overrides take precedence over `settings`."""
        roles = settings.roles | self.roles
        return {role: channel for role, channel in roles.items() if channel is not None}


class PixelChecksum(Record, frozen=True):
    """The raw pixels that a tile was extracted from."""

    channels: list[int]
    extent: tuple[int, int, int, int]  # start and stop in y, then in x
    crc32: int


class ExtractionProvenance(Record, frozen=True):
    """The model, inputs and settings that a tile was extracted with."""

    model: str | None
    inputs: str  # a digest of the weights, the pixels and the voxel size
    channel: int
    trace: TraceSettings
    version: str
    pixels: PixelChecksum | None = None  # None in records of release 0.3.0, until the pixels are checked


class PixelCheck(Record, frozen=True):
    """The cached result of comparing a tile's origin with the files."""

    key: str  # a digest of the origin and the files' signature
    is_stale: bool


class TileRecord(Record, frozen=True):
    """The extraction and review status of one tile."""

    origin: ExtractionProvenance | None = None
    corrected: bool = False
    verdict: Literal["approved", "excluded"] | None = None
    check: PixelCheck | None = None

    @property
    def state(self) -> str:
        """One of `TILE_STATES`."""
        if self.verdict:
            return self.verdict
        if self.corrected:
            return "corrected"
        return "extracted" if self.origin else "new"
