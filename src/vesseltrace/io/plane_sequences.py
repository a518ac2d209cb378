"""Stack files of single planes by the numbers in their names, as in tile3_z012_ch1.tif."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import AmbiguousInputError, InputError
from ..image.grid import Region
from ..image.stack import Stack
from .axes_scope import AxesScope
from .lazy_arrays import MAX_UNLABELED_CHANNELS, PagedArray, build_stacks, get_image_stem

AXIS_KEYWORDS = {
    "Z": ("z", "slice", "plane", "zstack"),
    "C": ("c", "ch", "chan", "channel", "w", "filter"),
    "T": ("t", "time", "timepoint"),
    "M": ("m", "s", "tile", "pos", "position", "field", "xy", "x", "y", "row", "col", "series", "scene"),
}
# Words before a number that usually counts specimens or sessions. A short number after one is not read as z by default.
SPECIMEN_KEYWORDS = (
    *("mouse", "mice", "rat", "animal", "fish", "embryo", "pup", "patient", "subject", "donor", "sample", "specimen"),
    *("retina", "eye", "ear", "brain", "tumor", "tumour", "well", "chip", "gel", "roi", "fov"),
    *("control", "ctrl", "wt", "ko", "treated", "rep", "replicate"),
)
# These may also follow the number, as in 24h.
SESSION_KEYWORDS = (
    *("day", "days", "d", "week", "weeks", "wk", "month", "hour", "hr", "hrs", "h", "min", "session", "visit"),
    *("dpi", "dpf", "hpf", "div"),
)
# Substitutes for the keyword of a number, at any width: part of a date, or the index of a subdirectory or series.
DATE_KEYWORD = "<date>"
CONTAINER_KEYWORD = "<container>"
DATE_PATTERN = re.compile(r"(?<!\d)20\d\d([-_.]?)(?:0[1-9]|1[0-2])\1[0-3]\d(?!\d)")
# In "mouse3_M_0001", M is the sex and not an axis keyword.
SEX_AND_COUNTER_PATTERN = re.compile(r"[ _-]m[ _-]\d{3,}$")
# Prairie View's cycles are repeated acquisitions, and its last number counts the planes.
PRAIRIE_NAME_PATTERN = re.compile(r"_cycle\d+_.*ch\d+_\d{6}")
MIN_COUNTER_DIGITS = 3  # programs that export planes pad the counter to at least this width
MAX_AMBIGUOUS_SPECIMEN_COUNT = 7  # more images than this do not continue each other by chance
MAX_NUMBER_DIGITS = 15  # longer numbers, such as time stamps, are truncated to fit an int64
MAX_STAGE_JITTER_UM = 2.0


def assemble_planes(directory: Path, files: Sequence[Stack], scope: AxesScope | None) -> list[Stack]:
    """Group the single-plane stacks in `files` into volumes. Other stacks are returned unchanged.

    Parameters
    ----------
    directory : Path
        The directory of the files.
    files : sequence of Stack
        The stacks of its files.
    scope : AxesScope or None
        Where its `axes` applies, a number with no axis keyword indexes planes if `axes` has Z, else time points or
        channels if it has T or C, else separate images. Otherwise the axis is inferred from names and content.
        None selects the grouping of releases up to 0.3.0, to which stored projects may refer.

    Raises
    ------
    AmbiguousInputError
        If `axes` is None and numbered files may be either planes or separate images.
    """
    planes_by_pattern: dict[tuple[object, ...], list[Stack]] = defaultdict(list)
    for index, file in enumerate(files):
        is_single_plane = file.shape[0] == file.times == len(file.tiles) == 1 and not file.source_files
        group_key = tuple(re.split(r"\d+", file.name.casefold())) if is_single_plane else (index,)
        planes_by_pattern[group_key].append(file)
    patterns = {"0".join(map(str, key)) for key in planes_by_pattern}
    integer_patterns = {pattern: re.sub(r"(z[ _]?)-?0([.,]0)?", r"\g<1>0", pattern) for pattern in patterns}
    if any(
        integer_pattern != pattern and integer_pattern in patterns
        for pattern, integer_pattern in integer_patterns.items()
    ):
        raise _make_depth_name_error(directory)
    stacks = []
    for plane_group in planes_by_pattern.values():
        stacks += _join_plane_group(directory, plane_group, scope, patterns) if len(plane_group) > 1 else plane_group
    if any("[" in stack.name for stack in stacks):  # this module imports slowly
        from .formats.lavision import propagate_spacing

        stacks = propagate_spacing(stacks)
    if len(stacks) == 1 and len(files) > 1:
        return [replace(stacks[0], name=get_image_stem(directory))]
    return stacks


def _make_depth_name_error(directory: Path) -> InputError:
    return InputError(
        f"The planes in {directory} seem to be named by their depth. Rename them with integer indices from 0."
    )


def _make_counter_error(directory: Path, plane: Stack) -> InputError:
    return InputError(
        f"The names in {directory}, such as {plane.name}, don't specify which number counts the planes."
        " Put a z before it, and a c before the channel's."
    )


def _join_plane_group(directory: Path, planes: list[Stack], scope: AxesScope | None, patterns: set[str]) -> list[Stack]:
    """Join planes whose names differ only in their numbers. `patterns` contains the name pattern of each group."""
    numbers = np.array(
        [[int(digits[-MAX_NUMBER_DIGITS:]) for digits in re.findall(r"\d+", plane.name)] for plane in planes], int
    )
    if scope is None:
        labels = _label_numbers_legacy(planes, numbers)
    else:
        labels = _label_numbers_in_scope(directory, planes, numbers, scope, patterns)
    groups: dict[tuple[int, ...], dict[tuple[int, ...], Stack]] = defaultdict(dict)
    for plane, row in zip(planes, numbers.tolist(), strict=True):
        plane_index = tuple(next((row[column] for column in labels if labels[column] == axis), 0) for axis in "TCZ")
        stack_index = tuple(row[column] for column in labels if labels[column] in "M?")
        if groups[stack_index].setdefault(plane_index, plane) is not plane:
            raise InputError(f"{directory} contains two files for the plane {plane.name}.")
    return [_build_stack(directory, group) if len(group) > 1 else group[min(group)] for group in groups.values()]


def _label_numbers_in_scope(
    directory: Path, planes: list[Stack], numbers: np.ndarray, scope: AxesScope, patterns: set[str]
) -> dict[int, str]:
    """Call `_label_numbers` with the user's axes if they apply to `planes`, or if `planes` are ambiguous."""
    pattern = re.sub(r"\d+", "0", planes[0].name.casefold())
    filename_pattern = pattern.rpartition("/")[2]
    axes = scope.get_axes(filename_pattern)
    keywords = _parse_keywords(planes)
    if "Z" not in (axes or "").upper() and _is_plate_row_c(pattern, patterns):
        keywords[keywords.index("c")] = "well"
    try:
        labels = _label_numbers(directory, planes, numbers, keywords, axes)
    except AmbiguousInputError as error:
        scope.record_ambiguity(filename_pattern, error)
        if re.search(r"\d", scope.axes or ""):  # sizes regroup the planes after they are stacked
            scope.record_ambiguity("ZYX", error)
        labels = _label_numbers(directory, planes, numbers, keywords, scope.axes)
    return labels


def _label_numbers_legacy(planes: list[Stack], numbers: np.ndarray) -> dict[int, str]:
    """Label as releases up to 0.3.0 did: at one stage position, a number with no axis keyword is the z index."""
    keywords = ["" if keyword == "filter" else keyword for keyword in _parse_keywords(planes)]
    columns = np.flatnonzero(np.ptp(numbers, axis=0)).tolist()
    labels = {column: _get_keyword_axis(keywords[column]) for column in columns}
    if "Z" in labels.values() or len({plane.stage and plane.stage[1:] for plane in planes}) > 1:
        return labels
    has_only_s = [keywords[column] for column in columns] == ["s"]
    return {column: "Z" if label == "?" or has_only_s else label for column, label in labels.items()}


def _parse_keywords(planes: list[Stack]) -> list[str]:
    """Return, for each number in the names of `planes`, the keyword that identifies its axis."""
    name = planes[0].name.casefold()
    name_without_units = re.sub(r"(?<=\d)[^\W\d_]+(?=[\W_])", "", name)  # the x of "20x_001" is a unit
    keywords = re.findall(r"([^\W\d_]*)[\W_]*\d+", name_without_units)
    date_spans = [range(*match.span()) for match in DATE_PATTERN.finditer(name)]
    are_series = planes[0].path is not None and planes[0].path == planes[1].path and planes[0].path.is_file()
    for column, match in enumerate(re.finditer(r"\d+([^\W\d_]*)(?=(\d?))", name)):
        unit, next_digit = match.groups()
        if _get_keyword_axis(keywords[column]) != "?":
            continue
        if any(match.start() in span for span in date_spans):
            keywords[column] = DATE_KEYWORD
        elif unit in SESSION_KEYWORDS and not next_digit:
            keywords[column] = unit
        elif keywords[column] not in SESSION_KEYWORDS and (are_series or "/" in name[match.end() :]):
            keywords[column] = CONTAINER_KEYWORD
    return keywords


def _is_plate_row_c(pattern: str, patterns: set[str]) -> bool:
    """Return whether the c before a number in `pattern` is a row of wells, with row B or D among `patterns`."""
    match = re.search(r"(?<![^\W_])c(?=0)", pattern)
    return match is not None and any(
        pattern[: match.start()] + row + pattern[match.end() :] in patterns for row in "bd"
    )


def _label_numbers(
    directory: Path, planes: list[Stack], numbers: np.ndarray, keywords: list[str], axes: str | None
) -> dict[int, str]:
    """Return the axis of each column of `numbers` that varies: Z, C or T, or M or "?" for separate stacks."""
    name = planes[0].name.casefold()
    columns = np.flatnonzero(np.ptp(numbers, axis=0)).tolist()
    labels = {column: _get_keyword_axis(keywords[column]) for column in columns}
    for column in columns:
        if keywords[column] == "c" and _is_tile_column(planes, numbers, keywords, column):
            labels[column] = "M"
    candidate_columns = [column for column in columns if labels[column] == "?"]
    separators = re.split(r"\d+", planes[0].name)
    for column in candidate_columns:
        if column and separators[column] in (".", ",") and keywords[column - 1] in AXIS_KEYWORDS["Z"]:
            raise _make_depth_name_error(directory)
    if "Z" in labels.values():
        return labels

    if len(columns) == 1 and keywords[columns[0]] == "s":  # a single "s" may be a slice
        candidate_columns = columns
    elif len(keywords) - 1 in columns and SEX_AND_COUNTER_PATTERN.search(name):
        candidate_columns.append(len(keywords) - 1)
    # "cycle" separates stacks if another number can be the z index. Otherwise it is an unlabeled number.
    non_cycle_columns = [column for column in candidate_columns if keywords[column] != "cycle"]
    has_other_counter = any(not _has_specimen_name(planes, column, keywords[column]) for column in non_cycle_columns)
    if has_other_counter or (axes is None and PRAIRIE_NAME_PATTERN.search(name)):
        candidate_columns = non_cycle_columns
    sequences = {column: _get_longest_sequence(planes, numbers, column) for column in candidate_columns}
    candidate_columns = [
        column for column, sequence in sequences.items() if len(sequence) > 1 and _is_stage_constant(sequence)
    ]
    if len(candidate_columns) > 1:
        candidate_columns = [
            column
            for column in candidate_columns
            if not _has_specimen_name(sequences[column], column, keywords[column])
        ]
    requested_axes = (axes or "Z").upper()
    if len(candidate_columns) > 1:
        last_column = max(candidate_columns)
        candidate_columns = _remove_stack_counters({column: sequences[column] for column in candidate_columns})
        # The stack index precedes the z index. A later number with few distinct values may be a channel index.
        may_be_channel_index = (
            last_column not in candidate_columns and len(sequences[last_column]) <= MAX_UNLABELED_CHANNELS
        )
        if may_be_channel_index and "Z" in requested_axes:
            raise _make_counter_error(directory, planes[0])
    assigned_axes = "T" if "T" in labels.values() else ""
    if "C" in labels.values() or len(planes[0].channels) > 1:
        assigned_axes += "C"
    if axes is None:
        candidate_columns = [
            column
            for column in candidate_columns
            if _is_plane_sequence(directory, sequences[column], column, keywords[column], assigned_axes)
        ]
    stated_axis = next((axis for axis in "ZTC" if axis in requested_axes and axis not in assigned_axes), "M")
    if len(candidate_columns) > 1 and stated_axis != "M":
        raise _make_counter_error(directory, planes[0])
    return labels | dict.fromkeys(candidate_columns, stated_axis)


def _is_tile_column(planes: list[Stack], numbers: np.ndarray, keywords: list[str], column: int) -> bool:
    """Return whether the c of a name such as r1_c2 is a column of tiles or wells, and not a channel."""
    if not column or keywords[column - 1] != "r":
        return False
    return "ch" in keywords or not _is_stage_constant(_get_longest_sequence(planes, numbers, column))


def _get_keyword_axis(keyword: str) -> str:
    """Return the axis that the word before a number denotes, or "?" if it denotes none."""
    return next((axis for axis, keywords in AXIS_KEYWORDS.items() if keyword in keywords), "?")


def _get_longest_sequence(planes: list[Stack], numbers: np.ndarray, column: int) -> list[Stack]:
    """Return the longest sequence of `planes` whose `numbers` differ only in `column`, sorted by that column."""
    sequences = defaultdict(list)
    other_numbers = np.delete(numbers, column, axis=1).tolist()
    for index in np.argsort(numbers[:, column], kind="stable"):
        sequences[tuple(other_numbers[index])].append(planes[index])
    return max(sequences.values(), key=len)


def _remove_stack_counters(sequences: dict[int, list[Stack]]) -> list[int]:
    """Return the columns of `sequences`, excluding those that index unrelated images if another indexes planes."""
    from .plane_continuity import Continuity, classify_continuity

    continuities = {column: classify_continuity(sequence) for column, sequence in sequences.items()}
    lengths = {column: len(sequence) for column, sequence in sequences.items()}
    plane_count = max(lengths[column] * (continuities[column] is Continuity.CONTINUOUS) for column in sequences)
    # A few continuous images may be the channels of a longer sequence of planes with a coarse z step.
    return [
        column
        for column in sequences
        if continuities[column] is not Continuity.UNRELATED
        or plane_count < min(lengths[column], MAX_UNLABELED_CHANNELS + 1)
    ]


def _is_stage_constant(planes: list[Stack]) -> bool:
    positions = [plane.stage[1:] for plane in planes if plane.stage]
    return not positions or bool(np.ptp(positions, axis=0).max() <= MAX_STAGE_JITTER_UM)


def _has_specimen_name(planes: list[Stack], column: int, keyword: str) -> bool:
    """Return whether the number in `column` is likely a manually assigned specimen or session number."""
    digit_count = len(re.findall(r"\d+", planes[0].name)[column])
    is_manual_number = keyword in SPECIMEN_KEYWORDS + SESSION_KEYWORDS and digit_count < MIN_COUNTER_DIGITS
    return is_manual_number or keyword in (DATE_KEYWORD, CONTAINER_KEYWORD)


def _get_number(plane: Stack, column: int) -> int:
    return int(re.findall(r"\d+", plane.name)[column][-MAX_NUMBER_DIGITS:])


def _has_plane_counter(planes: list[Stack], column: int) -> bool:
    """Return whether the number in `column` starts at 0, or at 1 if all `planes` have the same shape."""
    first_number = _get_number(planes[0], column)
    # Manually numbered files also start at 1, and images of different shapes can't be stacked.
    has_one_shape = len({plane.shape for plane in planes}) == 1
    return first_number == 0 or (first_number == 1 and has_one_shape)


def _is_plane_sequence(directory: Path, planes: list[Stack], column: int, keyword: str, assigned_axes: str) -> bool:
    """Return whether `planes`, numbered with no axis keyword, are one volume and not separate images."""
    from .plane_continuity import Continuity, classify_continuity

    has_specimen_name = _has_specimen_name(planes, column, keyword)
    # Images of the same field from several sessions are also classified as continuous.
    has_session_name = has_specimen_name and keyword in (*SESSION_KEYWORDS, DATE_KEYWORD)
    is_consecutive = _get_number(planes[-1], column) - _get_number(planes[0], column) == len(planes) - 1
    is_short = len(planes) <= MAX_AMBIGUOUS_SPECIMEN_COUNT
    if has_session_name and is_short:
        return False
    continuity = classify_continuity(planes)
    # A coarse z step leaves no continuity, so unrelated content is insufficient to exclude a stack.
    if continuity is Continuity.UNRELATED and (has_specimen_name or not _has_plane_counter(planes, column)):
        return False
    if has_specimen_name and is_short and continuity is not Continuity.CONTINUOUS:
        return False
    if continuity is not Continuity.CONTINUOUS and (has_specimen_name or continuity is not Continuity.FEATURELESS):
        cause = "little of their content continues from one to the next"
    elif has_session_name or (has_specimen_name and is_short):
        cause = "their content is similar, but are named like different specimens or sessions"
    elif is_short and continuity is Continuity.CONTINUOUS and not is_consecutive:
        cause = "their content is similar, but their numbers are not consecutive"
    else:
        return True
    raise AmbiguousInputError(
        f"The 2D images {planes[0].name} to {planes[-1].name} in {directory} may be the planes of one stack or"
        f" separate images: {cause}. Specify axes as {assigned_axes}ZYX to stack them, or {assigned_axes}YX to keep"
        " them separate.",
        "axes",
        (f"{assigned_axes}ZYX", f"{assigned_axes}YX"),
    )


def _build_stack(directory: Path, planes: dict[tuple[int, ...], Stack]) -> Stack:
    """Build one stack from `planes`, by their (time, channel, z) numbers."""
    first_plane = planes[min(planes)]
    times, channels, depths = (sorted(set(axis)) for axis in zip(*planes, strict=True))
    if len(planes) < len(times) * len(channels) * len(depths) or len(set(np.diff(depths))) > 1:
        raise InputError(
            f"{directory} lacks some of the planes of the stack of {first_plane.name}: their numbers have gaps."
        )
    first_pixel_size = first_plane.partial_spacing[2]
    for plane in planes.values():
        if (plane.shape, plane.dtype, len(plane.channels)) != (
            first_plane.shape,
            first_plane.dtype,
            len(first_plane.channels),
        ):
            raise InputError(
                f"In {directory}, {plane.name} differs from {first_plane.name} in size, bit depth or channels."
            )
        pixel_size = plane.partial_spacing[2]
        if pixel_size and first_pixel_size and not np.isclose(pixel_size, first_pixel_size, rtol=1e-3):
            raise InputError(f"In {directory}, {plane.name} differs from {first_plane.name} in pixel size.")

    def read_plane(index: tuple[int, ...], key: Region) -> np.ndarray:
        time_index, channel_file_index, channel_in_file, z_index = index
        plane = planes[times[time_index], channels[channel_file_index], depths[z_index]]
        return plane.read(channel_in_file, (slice(0, 1), *key))[0]

    shape = len(times), len(channels), len(first_plane.channels), len(depths), *first_plane.shape[1:]
    channel_planes = [planes[times[0], channel, depths[0]] for channel in channels]
    channel_names = [name for plane in channel_planes for name in plane.channels]
    colors = [color for plane in channel_planes for color in plane.colors]
    channel_names = channel_names if len(set(channel_names)) == len(channel_names) else []
    pixels = PagedArray(shape, first_plane.dtype, 4, read_plane)
    (stack,) = build_stacks(directory, pixels, "TCCZYX", first_plane.partial_spacing, channel_names, colors)
    if len(depths) == 1:  # a single plane's suggestions do not determine the distance between files
        stack = replace(
            stack, spacing_ambiguity=first_plane.spacing_ambiguity, spacing_suggestions=first_plane.spacing_suggestions
        )
    return replace(stack, name=first_plane.name, stage=first_plane.stage, path=directory)
