import numpy as np
import pytest
from helpers import writers
from helpers.shapes import write_stack

import vesseltrace as vt
from vesseltrace.io.open import open_scenes

STAGE_POSITIONS = [(500, 300), (518, 300), (500, 318), (518, 318)]  # x, y


def write_configuration(path, positions, encoding="utf-8"):
    lines = [f"10 µm {index}.tif; ; ({x}, {y}, 0.0)" for index, (x, y) in enumerate(positions)]
    path.write_text("\n".join(["# Define the number of dimensions we are working on", "dim = 3", *lines]), encoding)


def get_positions(stack):
    return [tile.origin[:0:-1] for tile in stack.tiles]


@pytest.fixture
def directory(tmp_path):
    for index in range(4):
        write_stack(tmp_path / f"10 µm {index}.tif", np.full((2, 20, 20), index, np.uint8))
    return tmp_path


@pytest.mark.parametrize(
    ("registered_positions", "expected_positions"),
    [
        ([(0, 0), (17, 0), (0, 19), (0, 0)], [(0, 0), (17, 0), (0, 19), (18, 18)]),
        ([(0, 0), (0, 0), (-18, 18), (0, 18)], [(0, 0), (18, 0), (0, 18), (18, 18)]),
        ([(0, 0)] * 4, [(0, 0), (18, 0), (0, 18), (18, 18)]),
    ],
)
def test_registered_configuration_unmatched_tiles_keep_stage_positions(
    directory, registered_positions, expected_positions
):
    write_configuration(directory / "TileConfiguration.txt", STAGE_POSITIONS)
    write_configuration(directory / "TileConfiguration.registered.txt", registered_positions)
    assert np.abs(np.subtract(get_positions(vt.open_stack(directory, register=False)), expected_positions)).max() <= 1


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        ([(0, 0), (17, 0), (0, 19), (0, 0)], "puts 10 µm 3 on top of 10 µm 0"),
        (np.divide(STAGE_POSITIONS, 1000), "on top of"),
        (np.multiply(STAGE_POSITIONS, 1000), "positions are in pixels"),
    ],
)
def test_configuration_hidden_or_scattered_tiles_raises(directory, positions, message):
    write_configuration(directory / "TileConfiguration.registered.txt", positions)
    with pytest.raises(vt.InputError, match=message):
        vt.open_stack(directory)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_configuration_any_encoding_gives_same_positions(directory, encoding):
    write_configuration(directory / "TileConfiguration.txt", STAGE_POSITIONS, encoding)
    assert get_positions(vt.open_stack(directory, register=False)) == [(0, 0), (18, 0), (0, 18), (18, 18)]


def test_configuration_series_of_tile_scan_are_its_tiles(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (1, 1, 2, 20, 60), np.uint8)
    writers.write_czi(tmp_path / "scan.czi", "zstd1:", [(0, 0), (0, 20), (0, 40)], pixels, (20, 20))
    (tmp_path / "TileConfiguration.txt").write_text("multiseries = true\nscan.czi; 0; (0, 0)\nscan.czi; 1; (0, 20)")
    stack, unlisted_stack = open_scenes(tmp_path)
    assert np.array_equal(stack.channel()[:], np.concatenate([pixels[0, 0, ..., :20], pixels[0, 0, ..., 20:40]], 1))
    assert np.array_equal(unlisted_stack.channel()[:], pixels[0, 0, ..., 40:])


def test_configurations_of_two_mosaics_each_open_only_their_own_tiles(directory):
    for name, (first_index, second_index) in {"a.registered": (0, 1), "b": (2, 3)}.items():
        path = directory / f"TileConfiguration_{name}.txt"
        path.write_text(f"10 µm {first_index}.tif; ; (0, 0)\n10 µm {second_index}.tif; ; (18, 0)", "utf-8")
    (stack,) = open_scenes(directory / "TileConfiguration_b.txt")
    assert [tile.name for tile in stack.tiles] == ["10 µm 2", "10 µm 3"]
    with pytest.raises(vt.InputError, match="several mosaics"):
        open_scenes(directory)
