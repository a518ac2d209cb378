"""Zeiss CZI files.

The libraries for this format either lack zstd, or give a mosaic only with its tiles already
composed, which leaves nothing to register. So this reads the file's directory of sub-blocks itself.
"""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import Element, fromstring

import imagecodecs
import numpy as np

from ...errors import InputError
from ...image.grid import Region, get_region_shape, intersect_regions, to_global_region, to_local_region
from ...image.stack import Stack
from ...registration.tile_layout import build_mosaic
from ..lazy_arrays import PagedArray, build_stacks, get_image_stem, make_truncation_error
from ..units import convert_stage_position, to_micrometers
from .czi_tiles import SubBlock, get_bounding_region, group_into_tiles

SEGMENT_HEADER = struct.Struct("<16sqq")  # id, allocated size, used size
FILE_HEADER = struct.Struct("<52xqq")  # the offsets of the directory and metadata segments
ENTRY = struct.Struct("<2xiqiiB5xi")  # pixel type, offset, file part, compression, pyramid type, dimension count
DIMENSION = struct.Struct("<4sii4xi")  # name, start, size, stored size
SUB_BLOCK_SIZES = struct.Struct("<iiq")  # of the metadata, the attachments and the pixels
DIRECTORY_HEADER_BYTES = 128
METADATA_HEADER_BYTES = 256
MIN_SUB_BLOCK_HEADER_BYTES = 256
SCENE_DIMENSIONS = "SVIRHB"
# The dtype and sample count of each pixel type code.
PIXEL_TYPES = {0: ("u1", 1), 1: ("<u2", 1), 2: ("<f4", 1), 3: ("u1", 3), 4: ("<u2", 3), 8: ("<f4", 3), 12: ("<i4", 1)}
# Compression codes.
UNCOMPRESSED = 0
JPEG = 1
JPEG_XR = 4
ZSTD = 5
ZSTD_WITH_HEADER = 6


def read_stacks(path: Path) -> list[Stack]:
    """Read a stack for each scene. Each index along `SCENE_DIMENSIONS`, such as view or phase, is a scene."""
    with path.open("rb") as file:
        file_header = _read_segment(file, 0, b"ZISRAWFILE", path)
        directory_offset, metadata_offset = FILE_HEADER.unpack_from(file_header)
        directory = _read_segment(file, directory_offset, b"ZISRAWDIRECTORY", path)
        blocks = list(_parse_directory(directory, path))
        metadata = _read_segment(file, metadata_offset, b"ZISRAWMETADATA", path)
    (xml_size,) = struct.unpack_from("<i", metadata)
    document = fromstring(metadata[METADATA_HEADER_BYTES : METADATA_HEADER_BYTES + xml_size])
    blocks_by_scene: dict[tuple[int, ...], list[SubBlock]] = defaultdict(list)
    for block in blocks:
        scene_key = tuple(block.start.get(name, 0) for name in SCENE_DIMENSIONS)
        blocks_by_scene[scene_key].append(block)
    return [_read_scene(path, blocks_by_scene[key], document) for key in sorted(blocks_by_scene)]


def _read_segment(file: BinaryIO, offset: int, expected_id: bytes, path: Path) -> bytes:
    """Read the body of the segment at `offset`."""
    file.seek(offset)
    header = file.read(SEGMENT_HEADER.size).ljust(SEGMENT_HEADER.size, b"\0")
    segment_id, allocated_size, used_size = SEGMENT_HEADER.unpack(header)
    size = used_size or allocated_size
    if segment_id.rstrip(b"\0") != expected_id or offset + SEGMENT_HEADER.size + size > path.stat().st_size:
        raise make_truncation_error(path)
    return file.read(size)


def _parse_directory(directory: bytes, path: Path) -> Iterator[SubBlock]:
    """Yield the sub-blocks at full resolution."""
    file_size = path.stat().st_size
    (entry_count,) = struct.unpack_from("<i", directory)
    cursor = DIRECTORY_HEADER_BYTES
    for _ in range(entry_count):
        pixel_type, offset, file_part, compression, _, dimension_count = ENTRY.unpack_from(directory, cursor)
        dimensions_start = cursor + ENTRY.size
        cursor = dimensions_start + dimension_count * DIMENSION.size
        records = DIMENSION.iter_unpack(directory[dimensions_start:cursor])
        dimensions = {chr(name[0]): values for name, *values in records}
        if offset >= file_size:
            raise make_truncation_error(path)
        has_several_planes = any(size > 1 for name, (_, size, _) in dimensions.items() if name not in "YX")
        if file_part or pixel_type not in PIXEL_TYPES or has_several_planes:
            raise InputError(
                f"{path} is an unsupported CZI variant (pixel type {pixel_type}, file part {file_part},"
                f" multi-plane sub-block: {has_several_planes}). Export it from ZEN as OME-TIFF."
            )
        _, height, stored_height = dimensions["Y"]
        _, width, stored_width = dimensions["X"]
        if (stored_height, stored_width) == (height, width):
            starts = {name: start for name, (start, _, _) in dimensions.items()}
            yield SubBlock(offset, pixel_type, compression, starts, (height, width))


def _read_scene(path: Path, blocks: list[SubBlock], document: Element) -> Stack:
    times, channels = (sorted({block.start.get(name, 0) for block in blocks}) for name in "TC")
    pixel_types = [PIXEL_TYPES[code] for code in {block.pixel_type for block in blocks}]
    dtype = np.result_type(*(dtype for dtype, _ in pixel_types))
    sample_count = max(count for _, count in pixel_types)
    spacing = [
        to_micrometers(document.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value") or None, "m")
        for axis in "ZYX"
    ]
    channel_names, colors = _get_channel_labels(document, channels)
    blocks_by_plane: dict[tuple[int, ...], list[SubBlock]] = defaultdict(list)
    for block in blocks:
        blocks_by_plane[block.plane_index].append(block)

    def read_tile(tile: list[SubBlock]) -> Stack:
        tile_blocks = {block.plane_index: block for block in tile}
        z_range, *tile_region = get_bounding_region(tile)

        def read_plane(index: tuple[int, ...], key: Region) -> np.ndarray:
            plane_index = times[index[0]], channels[index[1]], z_range.start + index[2]
            region = to_global_region(key[:2], tuple(tile_region))
            tile_block = tile_blocks.get(plane_index)
            sources = [tile_block] if tile_block else []
            if not tile_block or intersect_regions(tile_block.region, region) != region:
                # Sub-blocks of adjacent tiles may cover the pixels that this tile's sub-block does not.
                sources = [block for block in blocks_by_plane.get(plane_index, ()) if block is not tile_block] + sources
            plane = np.zeros((*get_region_shape(region), sample_count), dtype)
            for block in sources:
                if overlap := intersect_regions(block.region, region):
                    decoded = _decode_sub_block(path, block)
                    plane[to_local_region(overlap, region)] = decoded[to_local_region(overlap, block.region)]
            return plane[..., key[2]]

        tile_shape = get_region_shape((z_range, *tile_region))
        pixels = PagedArray((len(times), len(channels), *tile_shape, sample_count), dtype, 3, read_plane)
        return build_stacks(path, pixels, "TCZYXS", spacing, channel_names, colors)[0]

    tiles = group_into_tiles(blocks)
    if len(tiles) == 1:
        return replace(read_tile(blocks), stage=_get_stage_position(path, blocks, document))
    fields = [replace(read_tile(tile), name=f"tile {index}") for index, tile in enumerate(tiles)]
    origins = [[axis.start for axis in get_bounding_region(tile)] for tile in tiles]
    return build_mosaic(get_image_stem(path), fields, origins)


def _get_channel_labels(document: Element, channels: list[int]) -> tuple[list[str | None], list[str | None]]:
    """Return the names and colors of the channels with these indices."""
    channel_elements = document.findall("Metadata/Information/Image/Dimensions/Channels/Channel")
    display_elements = document.findall("Metadata/DisplaySetting/Channels/Channel")
    names = [channel_elements[index].get("Name") for index in channels if index < len(channel_elements)]
    color_codes = [display_elements[index].findtext("Color") for index in channels if index < len(display_elements)]
    return names, [code and f"#{code[-6:].lower()}" for code in color_codes]


def _get_stage_position(path: Path, blocks: list[SubBlock], document: Element) -> tuple[float, ...] | None:
    """Return the z, y, x of a single field in µm, with z increasing along the plane index."""
    scene_index = blocks[0].start.get("S", 0)
    scene = document.find(f"Metadata/Information/Image/Dimensions/S/Scenes/Scene[@Index='{scene_index}']")
    if scene is None:
        return None
    if (element := scene.find("Positions/Position")) is not None:
        coordinates = element.attrib
    elif center := scene.findtext("CenterPosition"):
        coordinates = dict(zip("XY", center.split(","), strict=True))
    else:
        return None
    z, y, x = (convert_stage_position(coordinates.get(axis), "um") or 0.0 for axis in "ZYX")
    # The scene's z is only a reference point; a sub-block has the focus position of its own plane.
    first_block = min(blocks, key=lambda block: block.plane_index)
    z_series = (block for block in blocks if block.plane_index[:2] == first_block.plane_index[:2])
    last_block = max(z_series, key=lambda block: block.plane_index)
    first_z = _read_focus_position(path, first_block)
    last_z = _read_focus_position(path, last_block)
    if first_z is not None and last_z is not None:
        z = -first_z if last_z < first_z else first_z
    return z, y, x


def _read_focus_position(path: Path, block: SubBlock) -> float | None:
    match = re.search(rb"<FocusPosition>([-+\d.]+)<", _read_sub_block(path, block)[0])
    return float(match[1]) if match else None


def _read_sub_block(path: Path, block: SubBlock) -> tuple[bytes, bytes]:
    """Return a sub-block's XML metadata and its encoded pixels."""
    with path.open("rb") as file:
        segment = _read_segment(file, block.offset, b"ZISRAWSUBBLOCK", path)
    metadata_size, _, data_size = SUB_BLOCK_SIZES.unpack_from(segment)
    *_, dimension_count = ENTRY.unpack_from(segment, SUB_BLOCK_SIZES.size)
    header_size = SUB_BLOCK_SIZES.size + ENTRY.size + dimension_count * DIMENSION.size
    metadata_start = max(MIN_SUB_BLOCK_HEADER_BYTES, header_size)
    data_start = metadata_start + metadata_size
    return segment[metadata_start:data_start], segment[data_start : data_start + data_size]


def _decode_sub_block(path: Path, block: SubBlock) -> np.ndarray:
    """Decode the (Y, X, samples) pixels, red first."""
    _, encoded_bytes = _read_sub_block(path, block)
    dtype, sample_count = PIXEL_TYPES[block.pixel_type]
    shape = (*block.shape, sample_count)
    if block.compression == JPEG:
        return imagecodecs.jpeg8_decode(encoded_bytes).reshape(shape)
    if block.compression == JPEG_XR:
        return imagecodecs.jpegxr_decode(encoded_bytes).reshape(shape)
    if block.compression not in (UNCOMPRESSED, ZSTD, ZSTD_WITH_HEADER):
        raise InputError(
            f"{path} uses unsupported compression code {block.compression}. Save it from ZEN uncompressed."
        )
    header = encoded_bytes[: encoded_bytes[0]] if block.compression == ZSTD_WITH_HEADER else b""
    decoded_bytes = (
        encoded_bytes if block.compression == UNCOMPRESSED else imagecodecs.zstd_decode(encoded_bytes[len(header) :])
    )
    pixel_bytes = np.frombuffer(decoded_bytes, np.uint8)
    has_separate_bytes = len(header) == 3 and header[2] & 1  # all low bytes precede all high bytes
    if has_separate_bytes:
        pixel_bytes = pixel_bytes.reshape(2, -1).T.ravel()
    return pixel_bytes.view(dtype)[: math.prod(shape)].reshape(shape)[..., ::-1]
