"""Fiji's TileConfiguration.txt: one line per tile, with its position in pixels."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..image.stack import Stack
from ..registration.tile_layout import MAX_TILE_COUNT, get_stage_origin

MAX_FILE_BYTES = 5_000_000
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # file names are too short to identify any other
MAX_LINE_LENGTH = 1000
MAX_POSITION_PIXELS = 1e7
MAX_STAGE_ERROR_FRACTION = 0.25  # of a tile: how far a registered position may be from the stage's
MAX_HIDDEN_FRACTION = 0.95  # of a tile's volume; two tiles that share more are at the same position
TILE_LINE = re.compile(r"(.+?)[^\S\t]*+[;\t,]\s*+(\d*+)\s*+[;,]?\s*+\(([^()]*)\)")  # name; series; (position)


class TileEntry(NamedTuple):
    """One tile of a configuration."""

    file: Path
    scene: int
    origin: tuple[float, ...]  # (z, y, x) in voxels

    @property
    def key(self) -> tuple[Path, int]:
        """The identity of the tile: its file and series."""
        return self.file, self.scene


def is_configuration(path: Path) -> bool:
    """Return whether `path` is named as a TileConfiguration."""
    filename = path.name.lower()
    return filename.startswith("tileconfiguration") and filename.endswith(".txt")


def find_configuration(directory: Path) -> Path | None:
    """Find the configuration in `directory`. Fiji's registered positions take precedence over the stage's."""
    paths = sorted(filter(is_configuration, directory.iterdir()))
    paths = [path for path in paths if "registered" in path.name.lower()] or paths
    if len(paths) > 1:
        raise InputError(f"{directory} contains {' and '.join(path.name for path in paths)}. Open one of these files.")
    return paths[0] if paths else None


def find_other_mosaic_tiles(path: Path) -> set[Path]:
    """Find the files listed by the configurations in `path.parent` that share no file with `path`."""
    own_files = {entry.file for entry in read_configuration(path)}
    other_files: set[Path] = set()
    for other_path in filter(is_configuration, path.parent.iterdir()):
        with suppress(InputError):  # an obsolete configuration may list missing files
            files = {entry.file for entry in read_configuration(other_path)}
            if files.isdisjoint(own_files):
                other_files |= files
    return other_files


def read_configuration(path: Path) -> list[TileEntry]:
    """Read the tiles that a configuration lists, in its order."""
    files_by_name = {file.name.casefold(): file for file in path.parent.iterdir()}
    entries: dict[tuple[Path, int], TileEntry] = {}
    for line_number, line in enumerate(_read_lines(path), start=1):
        location = f"{path}, line {line_number}"
        text = line.replace('"', "").strip().strip(" \t,;")
        if not text or text.startswith("#") or re.fullmatch(r"\w+\s*=\s*\w+", text):
            continue
        match = TILE_LINE.fullmatch(text) if len(text) <= MAX_LINE_LENGTH else None
        if not match:
            raise InputError(f"{location}: expected a tile as in: name.tif; ; (x, y, z)")
        name, scene, position = match.groups()
        named_path = path.parent / name
        file = named_path if named_path.exists() else files_by_name.get(PureWindowsPath(name).name.casefold())
        if not file:
            raise InputError(f"{location}: the tile {name} is not in that directory.")
        entry = TileEntry(file, int(scene or 0), _parse_origin(position, location))
        if entries.setdefault(entry.key, entry) != entry:
            raise InputError(f"{location}: the tile {name} already has another position.")
        if len(entries) > MAX_TILE_COUNT:
            raise InputError(f"{path} lists over {MAX_TILE_COUNT} tiles, the maximum for a mosaic.")
    if not entries:
        raise InputError(f"{path} lists no tiles.")
    return list(entries.values())


def resolve_origins(path: Path, entries: Sequence[TileEntry], tiles: Sequence[Stack]) -> list[tuple[float, ...]]:
    """Return the (z, y, x) origin in voxels of each entry of the configuration at `path`.

    Fiji writes the tiles that it could not register at (0, 0, 0). These origins are replaced by the stage positions.

    Raises
    ------
    InputError
        If two tiles overlap by more than `MAX_HIDDEN_FRACTION`.
    """
    origins = np.array([entry.origin for entry in entries])
    is_at_zero = np.count_nonzero(origins, axis=1) == 0
    stage_origins = _find_stage_origins(path, entries, tiles) if is_at_zero.sum() > 1 else None
    if stage_origins is not None:
        if not is_at_zero.all():
            stage_origins += np.median((origins - stage_origins)[~is_at_zero], axis=0)
        # The origin (0, 0, 0) is valid for Fiji's reference tile.
        distances = np.where(is_at_zero, np.abs(stage_origins[:, 1:] / tiles[0].shape[1:]).max(axis=1), np.inf)
        if distances.min() < MAX_STAGE_ERROR_FRACTION and not is_at_zero.all():
            is_at_zero[distances.argmin()] = False
        origins[is_at_zero] = stage_origins[is_at_zero]
    _validate_no_hidden_tiles(path, origins, tiles)
    return [tuple(origin) for origin in origins.tolist()]


def _find_stage_origins(path: Path, entries: Sequence[TileEntry], tiles: Sequence[Stack]) -> np.ndarray | None:
    """Return (N, 3) origins from the configuration that Fiji registered, or else from the tiles' own metadata."""
    stage_name = path.name.lower().replace(".registered", "")
    for stage_path in path.parent.iterdir():
        if stage_path.name.lower() == stage_name != path.name.lower():
            origins_by_tile = {entry.key: entry.origin for entry in read_configuration(stage_path)}
            if all(entry.key in origins_by_tile for entry in entries):
                return np.array([origins_by_tile[entry.key] for entry in entries])
    if not all(tile.stage and tile.partial_spacing[1] and tile.partial_spacing[2] for tile in tiles):
        return None
    stage_origins = np.array([get_stage_origin(tile) for tile in tiles])
    # The stage's axes may be flipped or swapped, so the registered tiles must confirm both of them.
    is_registered = np.array([any(entry.origin) for entry in entries])
    origins = np.array([entry.origin for entry in entries])[is_registered]
    tolerances = np.multiply(tiles[0].shape[1:], MAX_STAGE_ERROR_FRACTION)
    if not len(origins) or (np.ptp(origins[:, 1:], axis=0) < tolerances).any():
        return None
    errors = np.ptp(origins - stage_origins[is_registered], axis=0)
    return stage_origins if (errors[1:] < tolerances).all() else None


def _validate_no_hidden_tiles(path: Path, origins: np.ndarray, tiles: Sequence[Stack]) -> None:
    shapes = np.array([tile.shape for tile in tiles])
    stops = origins + shapes
    volumes = shapes.prod(axis=1, dtype=float)
    for index in range(1, len(tiles)):
        shared_sizes = np.minimum(stops[:index], stops[index]) - np.maximum(origins[:index], origins[index])
        shared_fractions = shared_sizes.clip(0).prod(axis=1) / np.maximum(volumes[:index], volumes[index])
        if shared_fractions.max() > MAX_HIDDEN_FRACTION:
            raise InputError(
                f"{path} puts {tiles[index].name} on top of {tiles[shared_fractions.argmax()].name}. Give each tile's"
                " position in pixels. If Fiji could not register some, keep its unregistered TileConfiguration.txt"
                " in the same directory."
            )


def _read_lines(path: Path) -> list[str]:
    from charset_normalizer import from_path

    size_bytes = path.stat().st_size
    if size_bytes > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size_bytes:,} bytes; the limit for a TileConfiguration is {MAX_FILE_BYTES:,}.")
    return str(from_path(path, cp_isolation=ENCODINGS, threshold=1.0).best() or "").splitlines()


def _parse_origin(text: str, location: str) -> tuple[float, ...]:
    """Parse "x, y" or "x, y, z" into (z, y, x)."""
    # If another character is the delimiter, a comma is a decimal comma.
    fields = re.split(r",?[\s;]+", text.strip())
    words = [word.replace(",", ".") for word in fields] if len(fields) > 1 else fields[0].split(",")
    try:
        coordinates = [float(word) for word in words if word]
    except ValueError:
        coordinates = []
    if len(coordinates) not in (2, 3) or not (np.abs(coordinates) < MAX_POSITION_PIXELS).all():
        raise InputError(f"{location}: expected a position in pixels, (x, y) or (x, y, z), not ({text}).")
    return tuple([*coordinates, 0.0][2::-1])
