from itertools import product

import numpy as np
import pytest
import tifffile
from helpers import writers
from helpers.shapes import SPACING, write_mosaic, write_stack

import vesseltrace as vt
from vesseltrace.image.tile_cores import compute_tile_cores
from vesseltrace.registration.stitching import register_tiles
from vesseltrace.registration.tile_layout import build_mosaic
from vesseltrace.synthetic.phantoms import make_standard_phantom

CORNERS = list(product((0, 170), (0, 170)))


@pytest.fixture(scope="module")
def photon_rates():
    """The expected photon count of each voxel, in an area of 3 × 3 tiles."""
    return make_standard_phantom(104, (10, 760, 760)).image.astype(float) / 8 + 2


def simulate_tile_scan(photon_rates, seed, empty_indices=()):
    """Return a mosaic with noise, vignetting and stage errors of up to 10 pixels, and the tiles' true origins."""
    rng = np.random.default_rng(seed)
    stage_origins = np.array(list(product([0], *[range(10, 500, 225)] * 2)))
    true_origins = stage_origins + rng.integers(-10, 11, stage_origins.shape) * (0, 1, 1)
    shading = 1 - 0.3 * np.add.outer(*[np.linspace(-1, 1, 280) ** 2] * 2)
    stacks = []
    for tile_index, (_, y, x) in enumerate(true_origins):
        signal = photon_rates[:, y : y + 280, x : x + 280]
        if tile_index in empty_indices:
            signal = np.zeros_like(signal)
        stacks.append(vt.Stack.from_arrays("tile", [rng.poisson((signal + 1) * shading)], SPACING, ("a",)))
    return build_mosaic("scan", stacks, stage_origins), true_origins


def get_origins(stack):
    return np.array([tile.origin for tile in stack.tiles])


@pytest.mark.parametrize("seed", range(4))
def test_register_tiles_stage_errors_are_corrected_within_one_pixel(photon_rates, seed):
    stack, true_origins = simulate_tile_scan(photon_rates, seed)
    assert np.ptp(get_origins(register_tiles(stack)) - true_origins, axis=0).max() <= 1


def test_register_tiles_empty_overlaps_keep_stage_position(photon_rates):
    stack, _ = simulate_tile_scan(photon_rates, 0, empty_indices=range(9))
    assert np.array_equal(get_origins(register_tiles(stack)), get_origins(stack))
    stack, true_origins = simulate_tile_scan(photon_rates, 0, empty_indices=[8])
    registered_origins = get_origins(register_tiles(stack))
    origin_corrections = registered_origins - get_origins(stack)
    assert np.abs(origin_corrections[8] - origin_corrections[:8].mean(axis=0)).max() <= 1
    assert np.ptp((registered_origins - true_origins)[:8], axis=0).max() <= 1


@pytest.mark.parametrize("seed", range(30))
def test_compute_tile_cores_random_layout_covers_imaged_area(seed):
    rng = np.random.default_rng(seed)
    corners = np.array(list(product(range(10, 300, 80), repeat=2))) + rng.integers(-9, 10, (16, 2))
    corners = corners[rng.random(16) < 0.8] if seed % 3 else rng.integers(0, 260, (12, 2))
    tiles = [(slice(y, y + 100), slice(x, x + 100)) for y, x in corners.tolist()]
    imaged_mask, core_counts = np.zeros((2, 400, 400), int)
    for tile, core in zip(tiles, compute_tile_cores(tiles), strict=True):
        assert all(
            tile_range.start <= core_range.start < core_range.stop <= tile_range.stop
            for tile_range, core_range in zip(tile, core, strict=True)
        )
        imaged_mask[tile] = 1
        core_counts[core] += 1
    assert np.array_equal(core_counts > 0, imaged_mask)
    assert core_counts.sum() < (1.25 if seed % 3 else 3) * imaged_mask.sum()


@pytest.mark.parametrize(
    "transform_text",
    [
        lambda text: text,
        lambda text: "\ufeff# Define the tiles\r\n\r\n" + text.upper().replace("\n", "\r\n\r\n"),
        lambda text: text.replace(";", "\t").replace(")", ",0.0)").replace(", ", ","),
        lambda text: text.replace(", ", ",0; ").replace(")", ",0)").replace("tile ", "D:\\scan\\tile "),
    ],
)
def test_open_stack_configuration_dialect_restores_full_image(tiles, tumour, transform_text):
    path = tiles / "TileConfiguration.txt"
    path.write_bytes(transform_text(path.read_text()).encode())
    assert np.array_equal(vt.open_stack(tiles).data[0], tumour.image.astype(np.uint8))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tile 9.tif; ; (0, 0)", "line 6: the tile tile 9.tif is not in"),
        ("tile 1.tif; ; (9, 9)", "line 6: .* already has another position"),
        ("tile 1.tif; ; (x, 9)", "line 6: expected a position"),
        ("tile 1.tif", "line 6: expected a tile"),
    ],
)
def test_open_stack_invalid_configuration_raises_with_line_number(tiles, line, message):
    path = tiles / "TileConfiguration.txt"
    path.write_text(f"{path.read_text()}\n{line}")
    with pytest.raises(vt.InputError, match=message):
        vt.open_stack(path)


def test_open_stack_image_absent_from_configuration_is_separate_scene(tiles, tumour):
    write_stack(tiles / "extra.tif", tumour.image)
    assert vt.open_stack(tiles, 1).name == "extra"


@pytest.mark.parametrize(
    ("order", "options"), [("0123", {}), ("0132", {"snake": True}), ("0213", {"by_columns": True})]
)
def test_open_stack_grid_arranges_tiles_without_positions(tmp_path, tumour, order, options):
    write_mosaic(tmp_path, tumour.image, 200, 170)
    (tmp_path / "TileConfiguration.txt").unlink()
    for scan_index, tile in enumerate(order):
        (tmp_path / f"tile {tile}.tif").rename(tmp_path / f"scan_{8 + scan_index}.tif")
    assert vt.open_stack(tmp_path).scenes == 4
    assert np.array_equal(vt.open_stack(tmp_path, grid=vt.TileGrid(2, 2, 12, **options)).data[0], tumour.image)
    with pytest.raises(vt.InputError, match="contains 4 stacks, not 2 × 3"):
        vt.open_stack(tmp_path, grid=vt.TileGrid(2, 3, 12))


def make_position_metadata(y, x):
    metadata = {"axes": "ZYX", "Plane": {"PositionY": [0.83 * y + 900] * 14, "PositionX": [0.83 * x - 4000] * 14}}
    return metadata | {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", SPACING, strict=True)}


@pytest.mark.parametrize("to_stage_position", [lambda y, x: (y, x), lambda y, x: (y, -x), lambda y, x: (-x, y)])
@pytest.mark.parametrize("is_single_file", [True, False])
def test_open_stack_any_stage_orientation_restores_full_image(tmp_path, tumour, to_stage_position, is_single_file):
    for file_corners in [CORNERS] if is_single_file else [[corner] for corner in CORNERS]:
        with tifffile.TiffWriter(tmp_path / f"{file_corners[0]}.ome.tif") as tiff:
            for y, x in file_corners:
                tiff.write(
                    tumour.image[:, y : y + 200, x : x + 200],
                    metadata=make_position_metadata(*to_stage_position(y, x + y // 50)),
                )
    assert np.array_equal(vt.open_stack(tmp_path).data[0], tumour.image)


@pytest.mark.parametrize("second_position", [(3, 5), (0, 5000)])
def test_open_stack_repeated_or_distant_position_gives_separate_scenes(tmp_path, tumour, second_position):
    for day, position in enumerate([(0, 0), second_position]):
        tifffile.imwrite(tmp_path / f"day {day}.ome.tif", tumour.image, metadata=make_position_metadata(*position))
    assert vt.open_stack(tmp_path).scenes == 2


@pytest.mark.parametrize("shift", [0, 150, 5000])
def test_open_stack_tile_scan_per_file_gives_mosaic_per_file(tmp_path, tumour, shift):
    for animal in range(2):
        with tifffile.TiffWriter(tmp_path / f"m{animal}.ome.tif") as tiff:
            for x in (0, 170):
                tiff.write(tumour.image[:, :200, x : x + 200], metadata=make_position_metadata(animal * shift, x))
    stacks = [vt.open_stack(tmp_path, scene) for scene in range(2)]
    assert [(stack.name, stack.shape, stack.scenes) for stack in stacks] == [
        (f"m{animal}", (14, 200, 370), 2) for animal in (0, 1)
    ]


def test_open_stack_czi_tile_scan_restores_full_image(tmp_path, tumour):
    writers.write_czi(tmp_path / "a.czi", "zstd1:", CORNERS, tumour.image[None, None], (200, 200))
    stack = vt.open_stack(tmp_path / "a.czi")
    assert len(stack.tiles) == 4
    assert np.array_equal(stack.data[0], tumour.image)
