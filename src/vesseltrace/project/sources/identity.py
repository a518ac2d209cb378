"""Identify a stack by samples of its pixels, independently of its name, path and fields' positions."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import ndimage

from ...image.stack import Stack, Tile
from ...image.volume import compute_checksum
from ..storage.records import ImageSource, PixelIdentity

DIGEST_LENGTH = 16  # hexadecimal digits
SAMPLE_SIDE_PIXELS = 256
MAX_SAMPLED_VOXELS = 2**21  # per channel, in the planes that are read; every field contributes at least one plane
MAX_ARRAY_BYTES = 2**31  # of an image without a file that is copied into the project
PATTERN_SIDE_CELLS = 32
PATTERN_SYMBOLS = np.frombuffer(b"-0+", np.uint8)
MIN_PATTERN_CORRELATION = 0.8  # unrelated images give about 0
LAPLACIAN_TOLERANCE = 1e-6  # relative to the maximum intensity; smaller values are rounding errors


def compute_fingerprint(stack: Stack) -> str:
    """Digest the fields' shapes and two planes of channel 0. Stored projects depend on this exact value."""
    digest = hashlib.sha256(f"({len(stack.channels)}, {_format_field_shapes(stack)})".encode())
    for sample in _read_fingerprint_samples(stack):
        digest.update(sample.tobytes())
    return digest.hexdigest()[:DIGEST_LENGTH]


def has_blank_fingerprint(stack: Stack) -> bool:
    """Check whether the planes of the fingerprint are constant, so that it cannot distinguish stacks."""
    return all(map(_is_constant, _read_fingerprint_samples(stack)))


def compute_identity(stack: Stack) -> PixelIdentity:
    """Digest evenly spaced planes of every channel and field, or all planes if those are constant."""
    shape_digest = compute_digest(_format_field_shapes(stack).encode())
    plane_count = max(MAX_SAMPLED_VOXELS // sum(math.prod(tile.shape[1:]) for tile in stack.tiles), 1)
    digest = hashlib.sha256(f"{len(stack.channels)} {shape_digest}".encode())
    sample_digests = []
    patterns = []
    for channel in range(len(stack.channels)):
        for tile_index, tile in enumerate(stack.tiles):
            samples = [_read_sample(stack, tile, channel, z) for z in _select_planes(tile.shape[0], plane_count)]
            for sample in samples:
                sample_digest = compute_digest(sample.tobytes())
                digest.update(sample_digest.encode())
                if not _is_constant(sample):
                    sample_digests.append(sample_digest)
            if tile_index == len(stack.tiles) // 2:
                patterns.append(_compute_pattern(np.concatenate(samples)))
    if not sample_digests:  # a sparse mask
        for plane in _read_all_planes(stack):
            digest.update(plane.tobytes())
    return PixelIdentity(
        digest=digest.hexdigest()[:DIGEST_LENGTH],
        shape_digest=shape_digest,
        sample_digests=sorted(set(sample_digests)),
        patterns=patterns,
        field_digests=[_compute_field_digest(stack, tile) for tile in stack.tiles] if len(stack.tiles) > 1 else [],
    )


def match_fields(old_identity: PixelIdentity | None, new_identity: PixelIdentity | None) -> dict[int, int]:
    """Map each field index of `new_identity` to the one of `old_identity` with equal pixels, if both are unique."""
    old_indices = _index_unique_fields(old_identity)
    new_indices = _index_unique_fields(new_identity)
    return {index: old_indices[digest] for digest, index in new_indices.items() if digest in old_indices}


def find_field_order(
    old_identity: PixelIdentity | None, new_identity: PixelIdentity | None, field_count: int
) -> list[int]:
    """Return the index in `old_identity` of each field of `new_identity`. Unmatched fields keep their order."""
    matches = match_fields(old_identity, new_identity)
    unmatched_indices = iter(sorted(set(range(field_count)) - set(matches.values())))
    return [matches[index] if index in matches else next(unmatched_indices) for index in range(field_count)]


def is_same_acquisition(first_identity: PixelIdentity, second_identity: PixelIdentity) -> bool:
    """Check whether two stacks are versions of one image: a sampled plane is equal, or all channels correlate."""
    if first_identity.shape_digest != second_identity.shape_digest:
        return False
    if not set(first_identity.sample_digests).isdisjoint(second_identity.sample_digests):
        return True
    if len(first_identity.patterns) != len(second_identity.patterns):
        return False
    correlations = [
        _correlate_patterns(*patterns)
        for patterns in zip(first_identity.patterns, second_identity.patterns, strict=True)
        if any(pattern.strip("0") for pattern in patterns)
    ]
    return min(correlations, default=0) >= MIN_PATTERN_CORRELATION


def compute_array_signature(stack: Stack) -> str:
    """Digest all pixels of an image in memory; for one above `MAX_ARRAY_BYTES`, its sampled planes."""
    if math.prod(stack.shape) * stack.dtype.itemsize > MAX_ARRAY_BYTES:
        return compute_identity(stack).digest
    crc32 = compute_checksum(stack.channel(index) for index in range(len(stack.channels)))
    return compute_digest(f"{stack.shape} {crc32}".encode())


def compute_stack_id(source: ImageSource, stack: Stack) -> str:
    """Return the ID for exported files, whose coordinates are valid only for these pixels and field positions."""
    pixel_digest = source.identity.digest if source.identity else source.fingerprint
    origins = [list(map(int, tile.origin)) for tile in stack.tiles]
    return compute_digest(f"{pixel_digest} {origins}".encode())


def format_vector(components: Iterable[float]) -> str:
    """Format numbers as "(9, 0.5, 0.5)". Stored digests depend on this text."""
    return f"({', '.join(map(str, components))})"


def compute_digest(data: bytes) -> str:
    """Return the truncated SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def _compute_field_digest(stack: Stack, tile: Tile) -> str:
    """Digest the middle plane of `tile` in all channels. Return "" if every sample is constant."""
    samples = [_read_sample(stack, tile, channel, tile.shape[0] // 2) for channel in range(len(stack.channels))]
    return "" if all(map(_is_constant, samples)) else compute_digest(np.stack(samples).tobytes())


def _index_unique_fields(identity: PixelIdentity | None) -> dict[str, int]:
    """Map each nonempty field digest that occurs once to its index."""
    digests = identity.field_digests if identity else []
    digest_counts = Counter(digests)
    return {digest: index for index, digest in enumerate(digests) if digest and digest_counts[digest] == 1}


def _format_field_shapes(stack: Stack) -> str:
    """Format the fields' shapes as "[(9, 64, 64), ...]". Stored digests depend on this text."""
    return f"[{', '.join(format_vector(map(int, tile.shape)) for tile in stack.tiles)}]"


def _is_constant(sample: np.ndarray) -> bool:
    return not np.fmin.reduce(sample, axis=None) < np.fmax.reduce(sample, axis=None)


def _select_planes(total_plane_count: int, plane_count: int) -> list[int]:
    """Return the indices of up to `plane_count` evenly spaced planes."""
    plane_count = min(plane_count, total_plane_count)
    return [(2 * index + 1) * total_plane_count // (2 * plane_count) for index in range(plane_count)]


def _read_sample(stack: Stack, tile: Tile, channel: int, z: int) -> np.ndarray:
    """Read the center of one plane as a (1, Y, X) little-endian float32 array."""
    region = [slice(z, z + 1)]
    for size in tile.shape[1:]:
        sample_size = min(size, SAMPLE_SIDE_PIXELS)
        region.append(slice((size - sample_size) // 2, (size + sample_size) // 2))
    return tile.read(stack.time, channel, tuple(region)).astype("<f4")


def _read_fingerprint_samples(stack: Stack) -> Iterator[np.ndarray]:
    for tile in (stack.tiles[0], stack.tiles[len(stack.tiles) // 2]):
        yield _read_sample(stack, tile, 0, tile.shape[0] // 2)


def _read_all_planes(stack: Stack) -> Iterator[np.ndarray]:
    for tile in stack.tiles:
        depth, height, width = tile.shape
        for channel, z in np.ndindex(len(stack.channels), depth):
            yield tile.read(stack.time, channel, (slice(z, z + 1), slice(0, height), slice(0, width))).astype("<f4")


def _compute_pattern(samples: np.ndarray) -> str:
    """Encode the sign of the Laplacian of the binned projection of (N, Y, X) `samples`, one character per cell."""
    projection = np.nan_to_num(samples, posinf=0, neginf=0).sum(axis=0, dtype=float)
    for axis, size in enumerate(projection.shape):
        bin_size = max(size // PATTERN_SIDE_CELLS, 1)
        bin_starts = np.arange(0, size, bin_size)
        projection = np.add.reduceat(projection, bin_starts, axis=axis).take(range(size // bin_size), axis=axis)
    laplacian = ndimage.laplace(projection)[1:-1, 1:-1]
    laplacian[np.abs(laplacian) <= LAPLACIAN_TOLERANCE * np.abs(projection).max()] = 0
    return PATTERN_SYMBOLS[np.sign(laplacian).astype(int) + 1].tobytes().decode()


def _decode_pattern(pattern: str) -> np.ndarray:
    codes = np.frombuffer(pattern.encode(), np.uint8)
    return (codes == ord("+")).astype(float) - (codes == ord("-"))


def _correlate_patterns(first_pattern: str, second_pattern: str) -> float:
    """Return the cosine similarity of the signs that two patterns encode."""
    first_signs = _decode_pattern(first_pattern)
    second_signs = _decode_pattern(second_pattern)
    return float(first_signs @ second_signs / max(np.linalg.norm(first_signs) * np.linalg.norm(second_signs), 1))
