"""Selection of the fields that form one mosaic. Stage positions are insufficient: specimens may share them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import AmbiguousInputError
from ..image.stack import Stack
from .tile_layout import MAX_GAP_FRACTION, find_touching_groups, find_touching_pairs, get_stage_origin, join_groups

MAX_GRID_ERROR = 0.05  # of a tile: how far a field may be off its row or column
MIN_UNCHECKED_PAIRS = 3  # with this many grid neighbors from one file, no pixels are compared
MIN_PITCH_MATCHES = 6  # after this many matches at one pitch, its other grid neighbors are not compared
MIN_LATTICE_PAIRS = 4  # the neighbors of a 2 x 2 scan
MAX_FAILED_COMPARISONS = 48  # consecutive ones; the remaining pairs are not compared
TILE_NUMBER = re.compile(
    r"(?<![a-z])(?:(?:tile|pos)[ _-]*\d+[_-]\d{1,3}|r\d+[ _-]?c\d+)(?![^\W_])|\[\d+ x \d+\]"  # a row and a column
    r"|(?<![a-z])(?:tile|field|fov|pos|position|stage|scene|series|row|col|column|xy|[fsxy])[ _-]*\d+"
)
# A day, or a directory named by its date. Only a lowercase d matches, since D3 is usually a tile's row and column.
SESSION_NUMBER = re.compile(
    r"(?i:(?<![a-z])(?:day|week|wk|month|session|visit)[ _-]*\d+|\d+(?:dpi|dpf|hpf))"
    r"|(?<![^\W_])d\d{1,3}(?![^\W_])|\b20\d\d-?\d\d-?\d\d/"
)


def join_fields(name: str, stacks: Sequence[Stack], is_one_scan: bool = False) -> list[Stack]:
    """Join the adjacent fields that belong to the same scan into mosaics. Other stacks are returned unchanged.

    Parameters
    ----------
    name : str
        The name of the mosaic, or the prefix if there are several.
    stacks : sequence of Stack
        The candidates.
    is_one_scan : bool
        Whether one file declares all of them. Then fields are joined unless their overlaps disagree.

    Raises
    ------
    AmbiguousInputError
        If fields are positioned as tiles, but neither their overlaps nor their names confirm it.
    """
    # Group by session first: a field that is imaged again also correlates, at a slightly different position.
    indices_by_session = defaultdict(list)
    names = {stack.name for stack in stacks}
    for index, stack in enumerate(stacks):
        indices_by_session[_parse_session(stack.name, names)].append(index)
    touching_groups = [group for indices in indices_by_session.values() for group in _find_scans(stacks, indices)]
    groups = [
        [group[member] for member in members]
        for group in touching_groups
        for members in _FieldLinker([stacks[index] for index in group], is_one_scan).find_groups()
    ]
    return join_groups(name, stacks, sorted(groups))


def _parse_session(name: str, names: Collection[str]) -> tuple[str, ...]:
    """Return the session numbers in `name`. A match such as d3 is a row label, and omitted, if `names` also has c3."""
    matches = SESSION_NUMBER.finditer(name)
    return tuple(
        match[0].casefold() for match in matches if f"{name[: match.start()]}c{name[match.start() + 1 :]}" not in names
    )


def _find_scans(stacks: Sequence[Stack], indices: Sequence[int]) -> list[list[int]]:
    """Group the adjacent fields at `indices`, such that no stage position is repeated within a group."""
    groups, repeated_groups = find_touching_groups(stacks, indices)
    # Scans of several animals may cover the same stage positions. Their names separate them.
    indices_by_scan = defaultdict(list)
    for index in (index for group in repeated_groups for index in group):
        indices_by_scan[_get_scan_name(stacks[index]) or index].append(index)
    for scan_indices in indices_by_scan.values():
        groups += find_touching_groups(stacks, scan_indices)[0]
    return groups


def _get_scan_name(field: Stack) -> str:
    """Return the name without its tile number, or "" if it has none."""
    scan_name, number_count = TILE_NUMBER.subn("#", field.name.casefold())
    return scan_name if number_count else ""


class _FieldLinker:
    """Links fields of one size that touch on the stage, by the evidence for each pair."""

    def __init__(self, fields: Sequence[Stack], is_one_scan: bool) -> None:
        from scipy.cluster.hierarchy import DisjointSet

        self._fields = fields
        self._is_one_scan = is_one_scan
        self._links = DisjointSet(range(len(fields)))
        self._origins = np.array([get_stage_origin(field) for field in fields])
        self._positions = self._origins[:, 1:] / fields[0].shape[1:]  # in tiles
        self._matches_by_pitch = Counter[float]()
        self._mismatched_pairs: set[tuple[int, int]] = set()
        self._lattice_pairs: set[tuple[int, int]] = set()

    def find_groups(self) -> list[list[int]]:
        """Return the indices of the fields in each mosaic."""
        pairs = [
            (first_index, second_index) for first_index, second_index in find_touching_pairs(self._positions).tolist()
        ]
        pairs = [pair for pair in pairs if self._is_touching_in_depth(pair)]
        grid_pairs = list(filter(self._get_pitch, pairs))
        self._lattice_pairs = self._find_lattice_pairs(grid_pairs)
        if self._is_one_scan and len(grid_pairs) >= MIN_UNCHECKED_PAIRS:
            for pair in grid_pairs:
                self._links.merge(*pair)
        if unlinked_pairs := self._select_unlinked_pairs(pairs):
            self._link_matching_pairs(unlinked_pairs)
        for pair in self._select_unlinked_pairs(pairs):
            if self._is_link_implied(pair):
                self._links.merge(*pair)
        for pair in self._select_unlinked_pairs(pairs):
            self._validate_unlinked_pair(pair)
        return [sorted(group) for group in self._links.subsets() if len(group) > 1]

    def _select_unlinked_pairs(self, pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
        return [pair for pair in pairs if not self._links.connected(*pair)]

    def _is_touching_in_depth(self, pair: tuple[int, int]) -> bool:
        upper_index, lower_index = sorted(pair, key=lambda index: self._origins[index, 0])
        depth = self._fields[upper_index].shape[0]
        return bool(self._origins[lower_index, 0] - self._origins[upper_index, 0] <= depth * (1 + MAX_GAP_FRACTION))

    def _get_pitch(self, pair: tuple[int, int]) -> float:
        """Return the distance in tiles between two fields of one row or column, or 0 if they share neither."""
        lateral_offset, distance = sorted(np.abs(self._positions[pair[0]] - self._positions[pair[1]]).tolist())
        return round(distance, 2) if lateral_offset <= MAX_GRID_ERROR else 0.0

    def _find_lattice_pairs(self, grid_pairs: list[tuple[int, int]]) -> set[tuple[int, int]]:
        """Return `grid_pairs` if they form the evenly spaced rows and columns of a tile scan, or an empty set."""
        if len(grid_pairs) < MIN_LATTICE_PAIRS or len(set(map(_get_scan_name, self._fields))) > 1:
            return set()
        offsets = np.array(
            [
                np.abs(self._positions[first_index] - self._positions[second_index])
                for first_index, second_index in grid_pairs
            ]
        )
        pitches_by_axis = [offsets[offsets.argmax(axis=1) == axis, axis] for axis in range(2)]
        is_lattice = all(len(pitches) > 1 and np.ptp(pitches) <= MAX_GRID_ERROR for pitches in pitches_by_axis)
        return set(grid_pairs) if is_lattice else set()

    def _count_matches_at_pitch(self, pair: tuple[int, int]) -> int:
        pitch = self._get_pitch(pair)
        pitch_counts = self._matches_by_pitch.items()
        return sum(
            count for matched_pitch, count in pitch_counts if pitch and abs(matched_pitch - pitch) <= MAX_GRID_ERROR
        )

    def _is_link_declared(self, pair: tuple[int, int]) -> bool:
        """Return whether the file, or the names, declare that both fields are tiles of one scan."""
        first_name, second_name = (_get_scan_name(self._fields[index]) for index in pair)
        return self._is_one_scan or first_name == second_name != ""

    def _link_matching_pairs(self, pairs: list[tuple[int, int]]) -> None:
        from .correlation import Agreement, compare_overlap, orient_tiles

        tiles = tuple(field.tiles[0] for field in self._fields)
        candidate = orient_tiles(replace(self._fields[0], tiles=tiles).with_tile_origins(self._origins))
        # A scan starts in a corner, which is often blank, so the order is random, with grid neighbors first.
        shuffled_pairs = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))]
        failure_count = 0
        for pair in sorted(shuffled_pairs, key=lambda pair: not self._get_pitch(pair)):
            if self._count_matches_at_pitch(pair) >= MIN_PITCH_MATCHES:
                self._links.merge(*pair)
            if self._links.connected(*pair) or failure_count >= MAX_FAILED_COMPARISONS:
                continue
            agreement = compare_overlap(candidate, pair)
            failure_count = 0 if agreement is Agreement.MATCH else failure_count + 1
            if agreement is Agreement.MATCH:
                self._links.merge(*pair)
                self._matches_by_pitch[self._get_pitch(pair)] += 1
            elif agreement is Agreement.MISMATCH:
                self._mismatched_pairs.add(pair)

    def _is_link_contradicted(self, pair: tuple[int, int]) -> bool:
        """Return whether any overlap between the two fields' groups is a mismatch."""
        roots = {self._links[index] for index in pair}
        return any(
            {self._links[index] for index in mismatched_pair} == roots for mismatched_pair in self._mismatched_pairs
        )

    def _is_link_implied(self, pair: tuple[int, int]) -> bool:
        """Return whether the metadata or the grid layout links the fields of `pair`, whose overlap did not match."""
        is_on_grid = bool(self._get_pitch(pair))
        has_matches = bool(self._matches_by_pitch)
        if self._is_link_contradicted(pair):
            return self._is_link_declared(pair) and is_on_grid and has_matches
        if self._is_link_declared(pair):
            return self._is_one_scan or is_on_grid or has_matches
        is_on_intact_lattice = pair in self._lattice_pairs and not self._mismatched_pairs
        return is_on_intact_lattice or self._count_matches_at_pitch(pair) > 0

    def _validate_unlinked_pair(self, pair: tuple[int, int]) -> None:
        """Raise AmbiguousInputError if there is evidence both for and against joining two unlinked fields."""
        first_field, second_field = (self._fields[index] for index in pair)
        is_on_grid = bool(self._get_pitch(pair))
        is_declared = self._is_link_declared(pair)
        is_in_one_directory = (first_field.path or Path()).parent == (second_field.path or Path()).parent
        if self._is_link_contradicted(pair):
            # The positions of one file need not be tiles, and the user could not open each separately.
            is_in_one_file = (
                first_field.path is not None and first_field.path == second_field.path and first_field.path.is_file()
            )
            is_plausible = is_on_grid and (is_declared or pair in self._lattice_pairs) and not is_in_one_file
            cause = "they show different structures where they overlap"
        else:
            is_plausible = is_declared or (is_on_grid and is_in_one_directory)
            cause = "no overlap confirms that they show one specimen"
        if is_plausible:
            raise AmbiguousInputError(
                f"{first_field.name} and {second_field.name} are neighbors on the stage, but {cause}."
                " If they are tiles of one mosaic, specify a grid (--grid) or add a TileConfiguration.txt."
                " If not, open each separately.",
                "grid",
            )
