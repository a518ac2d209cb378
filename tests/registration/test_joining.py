from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import tifffile
from helpers.shapes import write_stack
from scipy import ndimage

import vesseltrace as vt
from vesseltrace.errors import AmbiguousInputError
from vesseltrace.io.directories import read_legacy_mosaics
from vesseltrace.io.open import open_scenes
from vesseltrace.registration.joining import join_fields
from vesseltrace.registration.stitching import register_tiles
from vesseltrace.registration.tile_layout import build_mosaic

TILE_SIZE_PIXELS = 96
PITCH_PIXELS = 76


def make_tissue(seed, shape=(4, 260, 260)):
    return 400.0 * (ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (1, 2, 2)) > 0.08)


def make_field(name, tissue, corner, stage=None, depth=4):
    """Image `tissue` at the (z, y, x) `corner` with photon noise. Voxels are 1 µm."""
    z, y, x = corner
    pixels = np.random.default_rng(list(name.encode())).poisson(
        tissue[z : z + depth, y : y + TILE_SIZE_PIXELS, x : x + TILE_SIZE_PIXELS] + 50
    )
    return replace(vt.Stack.from_arrays(name, [pixels], (1, 1, 1), ("a",)), stage=stage or corner)


def count_tiles(stacks):
    return [len(stack.tiles) for stack in stacks]


def get_origins(stack):
    return [tile.origin for tile in stack.tiles]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stage", [(0, 0, PITCH_PIXELS), (0, 10, 40), (0, 50, 60)])
def test_join_fields_overlapping_positions_joins_only_same_tissue(seed, stage):
    first_field = make_field("mouse1", make_tissue(seed), (0, 0, 0))
    assert count_tiles(join_fields("d", [first_field, make_field("mouse2", make_tissue(seed), stage)])) == [2]
    assert count_tiles(join_fields("d", [first_field, make_field("mouse2", make_tissue(seed + 9), stage)])) == [1, 1]


@pytest.mark.parametrize(
    ("name", "offset"), [("scan{}_{}", (0, 40, 30)), ("mouse{}_tile{}", (0, 0, 0)), ("pos{1}_2024010{0}", (0, 0, 0))]
)
def test_join_fields_two_scans_of_one_stage_area_gives_two_mosaics(name, offset):
    fields = [
        make_field(
            name.format(animal, index), make_tissue(animal), corner, tuple(np.add(corner, animal * np.array(offset)))
        )
        for animal in range(2)
        for index, corner in enumerate(product([0], (0, PITCH_PIXELS), (0, PITCH_PIXELS)))
    ]
    mosaics = join_fields("d", fields)
    assert [[tile.name for tile in stack.tiles] for stack in mosaics] == [
        [name.format(animal, index) for index in range(4)] for animal in range(2)
    ]


def test_join_fields_blank_tiles_and_flipped_stage_gives_one_mosaic():
    tissue = make_tissue(0)
    tissue[:, :, 2 * PITCH_PIXELS :] = 0
    corners = list(product([0], *[range(0, 3 * PITCH_PIXELS, PITCH_PIXELS)] * 2))
    fields = [make_field(f"scan_{index}", tissue, (z, y, x), (z, y, -x)) for index, (z, y, x) in enumerate(corners)]
    (stack,) = join_fields("d", fields)
    assert get_origins(register_tiles(stack)) == corners


@pytest.mark.parametrize(
    ("tissue", "pitch"), [(make_tissue(0), TILE_SIZE_PIXELS), (np.zeros((4, 260, 260)), PITCH_PIXELS)]
)
def test_join_fields_no_evidence_joins_named_tiles_and_raises_otherwise(tissue, pitch):
    assert count_tiles(
        join_fields("d", [make_field(f"tile{index}", tissue, (0, 0, index * pitch)) for index in range(2)])
    ) == [2]
    with pytest.raises(AmbiguousInputError, match="mouse0 and mouse1") as exc_info:
        join_fields("d", [make_field(f"mouse{index}", tissue, (0, 0, index * pitch)) for index in range(2)])
    assert exc_info.value.parameter == "grid"


@pytest.mark.parametrize(("name", "field_count"), [("pos", 2), ("pos", 4), ("S", 5)])
def test_join_fields_named_tiles_with_mismatched_overlap_raises(name, field_count):
    fields = [
        make_field(f"{name}{index}", make_tissue(index), (0, 0, 0), (0, 0, index * PITCH_PIXELS))
        for index in range(field_count)
    ]
    with pytest.raises(AmbiguousInputError, match="different structures"):
        join_fields("d", fields)


def test_join_fields_200_tiles_reads_at_most_40():
    tissue = make_tissue(0, (2, 10 * PITCH_PIXELS + 20, 20 * PITCH_PIXELS + 20))
    read_names = set()

    def wrap_with_read_log(field):
        def read_region(*arguments):
            read_names.add(field.name)
            return field.tiles[0].read(*arguments)

        return replace(field, tiles=(replace(field.tiles[0], read=read_region),))

    corners = product([0], range(0, 10 * PITCH_PIXELS, PITCH_PIXELS), range(0, 20 * PITCH_PIXELS, PITCH_PIXELS))
    fields = [
        wrap_with_read_log(make_field(f"scan_{index}", tissue, corner, depth=2)) for index, corner in enumerate(corners)
    ]
    assert count_tiles(join_fields("d", fields)) == [200]
    assert len(read_names) <= 40


@pytest.mark.parametrize("z_sign", [1, -1])
def test_join_fields_two_depths_gives_z_origins(z_sign):
    tissue = make_tissue(0, (30, 100, 180))
    fields = [
        make_field(f"scan_{z}", tissue, (z, 0, x), (z_sign * z, 0, x), 20) for z, x in ((0, 0), (10, PITCH_PIXELS))
    ]
    (stack,) = join_fields("d", fields)
    assert get_origins(register_tiles(stack)) == [(0, 0, 0), (10, 0, PITCH_PIXELS)]


def test_join_fields_distant_depths_joins_only_single_planes():
    tissue = make_tissue(0)
    for depth, expected_shapes in (
        (1, [(1, TILE_SIZE_PIXELS, TILE_SIZE_PIXELS + PITCH_PIXELS)]),
        (4, [(4, TILE_SIZE_PIXELS, TILE_SIZE_PIXELS)] * 2),
    ):
        fields = [
            make_field(
                f"tile{index}", tissue, (0, 0, index * PITCH_PIXELS), (50 * index, 0, index * PITCH_PIXELS), depth
            )
            for index in range(2)
        ]
        assert [stack.shape for stack in join_fields("d", fields)] == expected_shapes


@pytest.mark.parametrize("seed", range(20))
def test_channel_random_layout_is_nan_exactly_in_gaps(seed):
    rng = np.random.default_rng(seed)
    origins = rng.integers(0, (4, 15, 15), (5, 3)) if seed else np.array([(0, 0, 0), (0, 0, 8)])
    origins -= origins.min(axis=0)
    full_image = rng.integers(0, 255, np.add(origins.max(axis=0), (4, 10, 10)), np.uint8)
    expected_pixels = np.full(full_image.shape, np.nan)
    fields = []
    for z, y, x in origins:
        region = np.s_[z : z + 4, y : y + 10, x : x + 10]
        expected_pixels[region] = full_image[region]
        fields.append(vt.Stack.from_arrays("tile", [full_image[region]], None, ("a",)))
    stack = build_mosaic("d", fields, origins)
    assert stack.channel().dtype == stack.data.dtype == (np.float32 if np.isnan(expected_pixels).any() else np.uint8)
    np.testing.assert_array_equal(stack.channel()[:], expected_pixels)
    np.testing.assert_array_equal(stack.data[0].compute(), expected_pixels)


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize(("seeds", "expected_counts"), [((0, 0), [2]), ((0, 1), [1, 1])])
def test_open_scenes_two_positions_of_one_file_joins_only_same_tissue(tmp_path, depth, seeds, expected_counts):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for seed, x in zip(seeds, (0, PITCH_PIXELS), strict=True):
            pixels = make_field(f"{x}", make_tissue(seed), (0, 0, x), depth=depth).channel()[:].astype(np.uint16)
            metadata = {"axes": "ZYX", "Plane": {"PositionX": [x] * depth, "PositionY": [0] * depth}}
            tiff.write(
                pixels, photometric="minisblack", metadata=metadata | {f"PhysicalSize{axis}": 1 for axis in "ZYX"}
            )
    assert count_tiles(open_scenes(tmp_path / "a.ome.tif")) == count_tiles(open_scenes(tmp_path)) == expected_counts


def test_read_legacy_mosaics_two_animals_yields_mosaic_of_earlier_releases(tmp_path):
    for animal, (y, x) in enumerate([(0, 0), (10, 40)]):
        pixels = make_field("a", make_tissue(animal), (0, 0, 0)).channel()[:].astype(np.uint16)
        planes = {"PositionX": [x] * 4, "PositionY": [y] * 4}
        write_stack(tmp_path / f"mouse{animal}.tif", pixels, (1, 1, 1), Plane=planes)
    assert count_tiles(open_scenes(tmp_path)) == [1, 1]
    assert get_origins(next(read_legacy_mosaics(tmp_path))) == [(0, 0, 0), (0, 10, 40)]


@pytest.mark.parametrize("pattern", ["m1_day{}", "m1_d{}", "Week {}/m1", "2024-01-0{}/m1"])
def test_join_fields_same_tissue_in_other_session_remains_separate(pattern):
    corners = {1: (0, 0, 0), 7: (0, 15, 20)}
    fields = [make_field(pattern.format(day), make_tissue(0), corner) for day, corner in corners.items()]
    assert count_tiles(join_fields("d", fields)) == [1, 1]


def make_scan(pattern, row_count, pitch, tissue_seeds=(0,) * 8):
    """Return two columns of fields, named by `pattern` with their `index`, `row`, row `letter` and `column`."""
    return [
        make_field(
            pattern.format(index=index, row=row, letter="abcd"[row], column=column),
            make_tissue(tissue_seeds[index], (4, 400, 200)),
            (0, row * pitch, column * pitch),
        )
        for index, (row, column) in enumerate(np.ndindex(row_count, 2))
    ]


@pytest.mark.parametrize(
    ("pattern", "row_count"),
    [("scan_{index}", 2), ("Pos_{row:03}_{column:03}", 1), ("tile_{row}_{column}", 1), ("r{row}c{column}", 1)],
)
def test_join_fields_no_overlap_joins_lattice_or_row_and_column_names(pattern, row_count):
    assert count_tiles(join_fields("d", make_scan(pattern, row_count, TILE_SIZE_PIXELS))) == [2 * row_count]


@pytest.mark.parametrize(
    ("pattern", "pitch"), [("scan_{index}", PITCH_PIXELS), ("mouse{row}_tile{column}", TILE_SIZE_PIXELS)]
)
def test_join_fields_lattice_with_mismatches_or_two_scan_names_raises(pattern, pitch):
    with pytest.raises(AmbiguousInputError, match="neighbors on the stage"):
        join_fields("d", make_scan(pattern, 2, pitch, tissue_seeds=range(4)))


def test_join_fields_row_d_is_not_a_day():
    assert count_tiles(join_fields("d", make_scan("{letter}{column}", 4, PITCH_PIXELS))) == [8]
