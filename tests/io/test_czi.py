"""CZI sub-block layouts, compared with Zeiss's own reader."""

import struct

import numpy as np
import pytest
from pylibCZIrw import czi as zeiss
from scipy import ndimage

import vesseltrace as vt

SCENE = ndimage.gaussian_filter(np.random.default_rng(0).uniform(1, 4000, (2, 4, 60, 100)), 1).astype(np.uint16)
TILE_SHAPE = (30, 40)


def write_czi_blocks(path, blocks):
    """Write the parts of SCENE at each (channel, z, y, x)."""
    with zeiss.create_czi(str(path)) as writer:
        for channel, z, y, x in blocks:
            pixels = SCENE[channel, z, y : y + TILE_SHAPE[0], x : x + TILE_SHAPE[1], None]
            writer.write(np.ascontiguousarray(pixels), (x - 20, y + 7), {"C": channel, "Z": z})
        writer.write_metadata(scale_z=2e-6, scale_y=1e-6, scale_x=1e-6)


def assert_equals_pylibczirw(path):
    stack = vt.open_stack(path, register=False)
    pixels = np.nan_to_num(np.asarray(stack.data))
    with zeiss.open_czi(str(path)) as reader:
        for channel, z in np.ndindex(pixels.shape[:2]):
            np.testing.assert_array_equal(pixels[channel, z], reader.read(plane={"C": channel, "Z": z})[..., 0])
    return stack


@pytest.mark.parametrize(
    ("blocks", "tile_count"),
    [
        pytest.param([(0, z, 3 * z, 5 * z) for z in range(4)], 1, id="planes shifted"),
        pytest.param([(c, z, 4 * c, 6 * c) for c in range(2) for z in range(3)], 1, id="channel shifted"),
        pytest.param([(0, z, 0, x) for z in range(4) for x in (0, 34)[:: (-1) ** z]], 2, id="M order alternates"),
        pytest.param([(0, z, 0, x) for z in range(4) for x in (0, 34) if x or z > 1], 2, id="tile starts later"),
        pytest.param([(0, z, 2 * z, x + 4 * z) for z in range(4) for x in (0, 34)], 2, id="mosaic drifts"),
    ],
)
def test_czi_sub_block_positions_match_pylibczirw(tmp_path, blocks, tile_count):
    write_czi_blocks(tmp_path / "a.czi", blocks)
    assert len(assert_equals_pylibczirw(tmp_path / "a.czi").tiles) == tile_count


@pytest.mark.parametrize("seed", range(8))
def test_czi_random_layout_matches_pylibczirw(tmp_path, seed):
    rng = np.random.default_rng(seed)
    corners = np.array([(0, 0), (0, 34), (24, 0), (24, 34)])
    blocks = [
        (channel, z, *(corner + rng.integers(0, 4, 2)).tolist())
        for channel, z in np.ndindex(2, 3)
        for corner in rng.permutation(corners)[: rng.integers(3, 5)]
    ]
    write_czi_blocks(tmp_path / "a.czi", blocks)
    assert len(assert_equals_pylibczirw(tmp_path / "a.czi").tiles) == 4


def test_czi_scene_position_gives_stage_z(tmp_path):
    path = tmp_path / "a.czi"
    write_czi_blocks(path, [(0, z, 0, 0) for z in range(3)])
    file_bytes = bytearray(path.read_bytes())
    xml = (
        b'<ImageDocument><Metadata><Information><Image><Dimensions><S><Scenes><Scene Index="0"><Positions>'
        b'<Position X="58" Y="-3" Z="120"/></Positions></Scene></Scenes></S></Dimensions></Image></Information>'
        b"</Metadata></ImageDocument>"
    )
    struct.pack_into("<q", file_bytes, 32 + 60, len(file_bytes))
    segment = struct.pack("<16sqqi252x", b"ZISRAWMETADATA", 256 + len(xml), 256 + len(xml), len(xml)) + xml
    path.write_bytes(file_bytes + segment)
    assert vt.open_stack(path).stage == (120, -3, 58)
