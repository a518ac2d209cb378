"""Detection of padding: constant regions that stitching, registration or rotation add to an image.

Padding and a background clipped to 0 are both constant. They differ at their boundary: padding is along the image
border or in rectangles, and meets ordinary background in one step. Clipped background follows the vessels.
Adjacent to a background that is mostly 0, padding starts where the speckles of noise stop at a straight edge.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from .grid import Grid, LazyVolume, Region, Volume, pad_region, to_local_region
from .masks.geometry import fill_between
from .speckles import find_speckles, is_cut_edge, is_speckled_throughout

SAMPLE_PLANE_COUNT = 5
MAX_SAMPLE_SIDE = 1536  # pixels; larger planes are subsampled
SAMPLE_BAND_ROWS = 1024  # read at a time
SAMPLE_RUN_LENGTH = 31  # pixels
FALSE_RUN_PROBABILITY = 1e-9  # per pixel, that noise gives a run of the padding value
MAX_CHANCE_FRACTION = 0.7  # of the data that may equal the padding value
MAX_RAMP_WIDTH = 2  # pixels that interpolation mixes with the padding
MIN_STEP_FRACTION = 0.5  # of the distance from the padding value to the background; field edges can be dim
INTERIOR_DISTANCE = 6  # pixels from the padding
MIN_INTERIOR_FRACTION = 0.5  # of the data; vessels on a clipped background are too thin to reach it
MIN_BORDER_CONTACT = 0.3  # length along the image border, over the length along the data
MIN_CONNECTED_FRACTION = 0.9  # of the data, in large connected components
MIN_SECTION_FRACTION = 0.2  # of a plane's data, in each of several tissue sections
MAX_ENCLOSED_FRACTION = 0.02  # of the data's area; more enclosed runs are a clipped background
MAX_CORNER_FRACTION = 0.1  # corners per boundary pixel, in a union of rectangles
MIN_PLANE_AREA_RATIO = 0.9  # smallest over largest data area of a plane
MIN_DATA_FRACTION = 0.25  # of the planes, for data without bright structure
MIN_SKEWNESS = 3.0  # bright tail over dark tail, in data that are mostly background
MIN_VESSEL_CONTRAST = 3.0  # bright vessels over the median speckle
LOOKUP_BLOCK_SHAPE = (128, 1024, 1024)

IN_PLANE_CROSS = ndimage.generate_binary_structure(2, 1)[None]


@dataclass(frozen=True)
class Padding:
    """The rule that identifies the padding of one image.

    Parameters
    ----------
    value : float
        The constant value.
    run_length : int
        The odd minimum length, in pixels, of a row or column of `value` that is padding and not noise.
    ramp_width : int
        The number of adjacent pixels that interpolation has mixed with the padding.
    footprint : (Y, X) ndarray of bool, optional
        The possible extent of the padding, if the background is also clipped to `value`.
    footprint_stride : int
        The number of pixels along y and x for each element of `footprint`.
    data_planes : range, optional
        If given, all other planes are padding.
    """

    value: float
    run_length: int
    ramp_width: int = 0
    footprint: np.ndarray | None = field(default=None, repr=False, compare=False)
    footprint_stride: int = 1
    data_planes: range | None = None

    def find_voxels(self, pixels: np.ndarray, start: tuple[int, ...] = (0, 0, 0)) -> np.ndarray:
        """Return the (Z, Y, X) boolean mask of the padding in `pixels`, whose first voxel has the index `start`."""
        planes, rows, columns = (first + np.arange(size) for first, size in zip(start, pixels.shape, strict=True))
        is_padding = _find_runs(pixels == self.value, self.run_length)
        if self.footprint is not None:
            is_padding &= self.footprint[np.ix_(rows // self.footprint_stride, columns // self.footprint_stride)]
        if self.data_planes is not None:
            is_padding[~np.isin(planes, self.data_planes)] = True
        if self.ramp_width and is_padding.any():
            return ndimage.maximum_filter(is_padding, 2 * self.ramp_width + 1, axes=(1, 2))
        return is_padding


def mask_padding(volume: Volume) -> Volume:
    """Replace the padding of an image by NaN.

    Parameters
    ----------
    volume : (Z, Y, X) array
        One channel, in memory or lazy. It may already contain NaN.

    Returns
    -------
    (Z, Y, X) array
        A lazy float32 volume, or `volume` itself if it has no padding.
    """
    padding = detect_padding(volume)
    if padding is None:
        return volume
    margin = padding.run_length + padding.ramp_width

    def read_region(region: Region) -> np.ndarray:
        outer_region = pad_region(region, (0, margin, margin), volume.shape)
        pixels = np.asarray(volume[outer_region])
        values = pixels.astype(np.float32)
        values[padding.find_voxels(pixels, tuple(axis.start for axis in outer_region))] = np.nan
        return values[to_local_region(region, outer_region)]

    return LazyVolume(tuple(volume.shape), np.dtype(np.float32), read_region)


def detect_padding(volume: Volume) -> Padding | None:
    """Return the padding rule of a (Z, Y, X) image, estimated from a few planes, or None if it has no padding."""
    if volume.dtype == bool or min(volume.shape[1:]) < SAMPLE_RUN_LENGTH:
        return None
    height, width = volume.shape[1:]
    stride = math.ceil(min(max(height, width) / MAX_SAMPLE_SIDE, min(height, width) / SAMPLE_RUN_LENGTH))
    planes = _sample_planes(volume, stride)
    for value in _find_candidate_values(planes):
        padding = _fit_padding_with_border(volume, planes, value, stride)
        if padding is not None:
            return padding
    return None


def has_data_at(volume: Volume, grid: Grid, positions: np.ndarray) -> np.ndarray:
    """Check whether positions were imaged. An isolated NaN voxel is treated as imaged.

    Parameters
    ----------
    volume : (Z, Y, X) array
        An image on `grid`, with NaN for no data.
    positions : (N, 3) ndarray
        In µm.

    Returns
    -------
    (N,) ndarray of bool
    """
    indices = np.floor(grid.to_index(positions) + 0.5).astype(int)
    has_data = ((indices >= 0) & (indices < grid.shape)).all(axis=1)
    position_indices = np.flatnonzero(has_data)
    block_keys, block_indices = np.unique(indices[position_indices] // LOOKUP_BLOCK_SHAPE, axis=0, return_inverse=True)
    for block_index in range(len(block_keys)):
        block_position_indices = position_indices[block_indices == block_index]
        start = indices[block_position_indices].min(axis=0)
        stop = indices[block_position_indices].max(axis=0) + 1
        block = np.asarray(volume[tuple(map(slice, start.tolist(), stop.tolist()))])
        z, y, x = (indices[block_position_indices] - start).T
        neighbor_values = block[z[:, None], y[:, None], (x[:, None] + (-1, 0, 1)).clip(0, block.shape[2] - 1)]
        has_data[block_position_indices] = np.isfinite(neighbor_values).any(axis=1)
    return has_data


def _sample_planes(volume: Volume, stride: int) -> np.ndarray:
    """Read evenly spaced planes, and one that may be blank, such as a dropped frame."""
    depth, height, width = volume.shape
    indices = set(np.linspace(0, depth - 1, SAMPLE_PLANE_COUNT).round().astype(int).tolist())
    center_columns = slice((width - SAMPLE_RUN_LENGTH) // 2, (width + SAMPLE_RUN_LENGTH) // 2)
    center_rows = np.asarray(volume[:, height // 2 : height // 2 + 1, center_columns])[:, 0]
    is_constant = (center_rows == center_rows[:, :1]).all(axis=1)
    indices.update(np.flatnonzero(is_constant)[:1].tolist())
    indices.update(np.flatnonzero(~is_constant)[:1].tolist())
    return np.stack([_read_plane(volume, index, stride) for index in sorted(indices)])


def _read_plane(volume: Volume, index: int, stride: int) -> np.ndarray:
    """Read every `stride`-th row and column of a plane, in bands."""
    band_rows = stride * math.ceil(SAMPLE_BAND_ROWS / stride)
    bands = (volume[index : index + 1, top : top + band_rows, :] for top in range(0, volume.shape[1], band_rows))
    return np.concatenate([np.asarray(band)[0, ::stride, ::stride].astype(float) for band in bands])


def _find_candidate_values(planes: np.ndarray) -> list[float]:
    """List the candidate padding values: 0 and the minimum if they form runs, and the maximum if it has border runs."""
    minimum = np.fmin.reduce(planes, axis=None)
    maximum = np.fmax.reduce(planes, axis=None)
    candidate_values = [value for value in dict.fromkeys([0.0, minimum]) if _has_run(planes == value)]
    if _has_run(planes[:, [0, -1]] == maximum) or _has_run(planes[:, :, [0, -1]] == maximum):
        candidate_values.append(maximum)
    return [float(value) for value in candidate_values]


def _has_run(mask: np.ndarray) -> bool:
    """Check quickly for a row or column in a (Z, Y, X) mask that may reach `SAMPLE_RUN_LENGTH`."""
    chunk_length = SAMPLE_RUN_LENGTH // 2
    for oriented_mask in (mask, mask.swapaxes(1, 2)):
        end = oriented_mask.shape[2] - oriented_mask.shape[2] % chunk_length
        if oriented_mask[..., :end].reshape(-1, chunk_length).all(axis=1).any():
            return True
    return False


def _find_runs(mask: np.ndarray, run_length: int) -> np.ndarray:
    """Keep the pixels of a (Z, Y, X) mask that belong to a horizontal or vertical run of `run_length` pixels."""
    if run_length == 1 or not mask.any():
        return mask
    along_y, along_x = (ndimage.grey_opening(mask, run_length, axes=(axis,)) for axis in (1, 2))
    return along_y | along_x


def _fit_padding_with_border(volume: Volume, planes: np.ndarray, value: float, stride: int) -> Padding | None:
    """Fit the rule for `value` to the sampled `planes`. A constant border does not affect the fit inside it."""
    is_data = (planes != value) & np.isfinite(planes)
    if not is_data.any():
        return None
    has_data = is_data.any(axis=(1, 2))
    planes = planes[has_data]
    box = ndimage.find_objects(is_data.any(axis=0).astype(np.uint8))[0]
    is_border = np.ones(planes.shape[1:], bool)
    is_border[box] = False
    padding = _fit_padding(planes, value, stride)
    if padding is None:
        may_be_padded = value == 0 and (is_border.any() or not has_data.all())
        return _fit_speckled_padding(volume, planes, box, not has_data.all(), stride) if may_be_padded else None
    if is_border.any() and _is_unpadded(planes[:, *box], padding, stride):
        padding = replace(padding, footprint=_dilate_footprint(is_border, stride), footprint_stride=stride)
    if padding.footprint is not None and not has_data.all():
        return replace(padding, data_planes=_find_data_planes(volume, value, stride))
    return padding


def _is_unpadded(planes: np.ndarray, padding: Padding, stride: int) -> bool:
    """Check that the voxels of `padding.value` in the cropped (N, Y, X) `planes` are noise or clipped background."""
    is_run = _find_runs(planes == padding.value, SAMPLE_RUN_LENGTH)
    if not is_run.any():
        return padding.run_length > 1  # otherwise no noise has that value, so even a small region is padding
    return not _is_rectangular(is_run) and _fit_padding(planes, padding.value, stride) is None


def _fit_speckled_padding(
    volume: Volume, planes: np.ndarray, box: tuple[slice, ...], has_blank_planes: bool, stride: int
) -> Padding | None:
    """Fit padding of 0 adjacent to a mostly zero background, whose speckle noise stops at a straight edge or a plane.

    `planes` are the (N, Y, X) sampled planes that have data, and `box` is the (Y, X) bounding box of the data.
    """
    data = np.nan_to_num(planes[:, *box])
    is_speckle = find_speckles(data != 0)
    if min(data.shape[1:]) < SAMPLE_RUN_LENGTH or not is_speckle.any():
        return None
    if np.quantile(data, 0.997) <= MIN_VESSEL_CONTRAST * np.median(np.abs(data[is_speckle])):
        return None  # the speckles may be a dim vessel
    footprint = np.zeros(planes.shape[1:], bool)
    cut_edge_count = 0
    for axis, extent in enumerate(box):
        speckle_rows = np.moveaxis(is_speckle, axis + 1, 1)
        footprint_rows = np.moveaxis(footprint, axis, 0)
        for step, blank_row_count in ((1, extent.start), (-1, len(footprint_rows) - extent.stop)):
            is_cut = is_cut_edge(speckle_rows[:, ::step], blank_row_count)
            footprint_rows[::step][:blank_row_count] |= is_cut
            cut_edge_count += is_cut
    if cut_edge_count > 1:  # padding on all sides; the undetected edges may be adjacent to darker tissue
        footprint[:] = True
        footprint[box] = False
    data_planes = None
    if has_blank_planes and is_speckled_throughout(is_speckle):
        data_planes = _find_data_planes(volume, 0, stride)
    if not footprint.any() and data_planes is None:
        return None
    return Padding(0.0, 1, 0, _dilate_footprint(footprint, stride), stride, data_planes)


def _find_data_planes(volume: Volume, value: float, stride: int) -> range | None:
    """Return the planes between the leading and the trailing planes of `value`, or None if there are no such planes."""

    def has_data(index: int) -> bool:
        plane = _read_plane(volume, index, stride)
        return bool(((plane != value) & np.isfinite(plane)).any())

    indices = range(volume.shape[0])
    start = next(filter(has_data, indices))
    stop = next(filter(has_data, reversed(indices))) + 1
    return None if stop - start == len(indices) else range(start, stop)


def _dilate_footprint(footprint: np.ndarray, stride: int) -> np.ndarray:
    """Extend a subsampled (Y, X) footprint over the pixels between its samples and those of the data."""
    return footprint if stride == 1 else ndimage.maximum_filter(footprint, 3)


def _fit_padding(planes: np.ndarray, value: float, stride: int) -> Padding | None:
    """Return the rule for `value`, or None if its runs in the (N, Y, X) `planes` are part of the image."""
    is_finite = np.isfinite(planes)
    is_run = _find_runs(planes == value, SAMPLE_RUN_LENGTH)
    is_interior = is_finite & ~ndimage.maximum_filter(is_run, 2 * INTERIOR_DISTANCE + 1, axes=(1, 2))
    interior_values = planes[is_interior]
    if interior_values.size <= MIN_INTERIOR_FRACTION * np.count_nonzero(is_finite & ~is_run):
        return None
    chance_fraction = float(np.mean(interior_values == value))
    if chance_fraction > MAX_CHANCE_FRACTION or np.ptp(interior_values[interior_values != value]) == 0:
        return None
    run_length = 1
    if chance_fraction:
        run_length = math.ceil(math.log(FALSE_RUN_PROBABILITY) / math.log(chance_fraction)) | 1

    is_padding = Padding(value, run_length).find_voxels(planes)
    if not is_padding.any():  # only whole planes are blank
        return Padding(value, run_length) if value < np.median(interior_values) else None
    is_data = is_finite & ~is_padding
    ramp_width = _measure_ramp_width(planes, is_padding, is_data, interior_values)
    if ramp_width is None:
        return None
    # A single wide vessel on a clipped background satisfies neither of the next two conditions.
    is_empty_field = ramp_width == 0 and _is_rectangular_field(is_data, is_finite)
    is_mostly_background = _is_mostly_background(interior_values)
    if not (is_mostly_background or is_empty_field):
        return None
    is_dark = value <= np.median(interior_values)
    if not is_dark and np.median(is_padding.sum(axis=(1, 2))) == 0:  # a saturated vessel along the border
        return None
    # A saturated or dark vessel can also disconnect the data, but a dark region among bright vessels is no vessel.
    min_component_fraction = MIN_SECTION_FRACTION if is_dark and is_mostly_background else MIN_CONNECTED_FRACTION
    is_border = _is_connected(is_data, min_component_fraction) and _is_along_border(is_padding, is_data)
    if is_border or (is_dark and _is_rectangular_gap(is_padding)):
        return Padding(value, run_length, ramp_width, _find_footprint(is_padding, is_data, stride), stride)
    return None


def _find_footprint(is_padding: np.ndarray, is_data: np.ndarray, stride: int) -> np.ndarray | None:
    """Return the (Y, X) mask of the padding common to all planes, or None if the data contain no clipped background."""
    is_common = np.all(is_padding, axis=0)
    is_enclosed = is_padding & ~is_common & fill_between(is_data, 1) & fill_between(is_data, 2)
    if is_enclosed.sum() <= MAX_ENCLOSED_FRACTION * is_data.sum() or _is_rectangular(is_enclosed):
        return None
    return _dilate_footprint(is_common, stride)


def _measure_ramp_width(
    planes: np.ndarray, is_padding: np.ndarray, is_data: np.ndarray, interior_values: np.ndarray
) -> int | None:
    """Return the width in pixels of the interpolation ramp around the padding, or None if there is no step edge."""
    rings = []
    is_covered = is_padding
    for _ in range(MAX_RAMP_WIDTH + 2):
        is_dilated = ndimage.binary_dilation(is_covered, IN_PLANE_CROSS)
        rings.append(planes[is_dilated & ~is_covered & is_data])
        is_covered = is_dilated
    inner_ring = rings.pop()
    padding_value = planes[is_padding][0]
    if not inner_ring.size or abs(rings[-1].mean() - padding_value) < MIN_STEP_FRACTION * abs(
        inner_ring.mean() - padding_value
    ):
        return None
    interior_low, interior_high = np.quantile(interior_values, [0.1, 0.9])
    edge_low, edge_median, edge_high = np.quantile(rings[-1], [0.1, 0.5, 0.9])
    min_step = MIN_STEP_FRACTION * abs(np.clip(padding_value, interior_low, interior_high) - padding_value)
    if edge_median > interior_high or abs(edge_median - padding_value) < min_step:
        return None
    return next(index for index, ring in enumerate(rings) if edge_low <= np.median(ring) <= edge_high)


def _is_mostly_background(intensities: np.ndarray) -> bool:
    """Check that the bright tail of `intensities` is much longer than the dark tail."""
    low_quantile, median, high_quantile = np.quantile(intensities, [0.05, 0.5, 0.997])
    return bool(high_quantile - median > MIN_SKEWNESS * (median - low_quantile))


def _is_rectangular_field(is_data: np.ndarray, is_finite: np.ndarray) -> bool:
    """Check that the data form large rectangles of similar area in each plane, other than a band across the field."""
    touched_border_counts = [np.any(is_data, axis=(0, axis))[[0, -1]].sum() for axis in (1, 2)]
    if sorted(touched_border_counts) == [0, 2] or not _is_rectangular(is_data):
        return False
    areas = is_data.sum(axis=(1, 2))
    is_uniform = areas.min() >= MIN_PLANE_AREA_RATIO * areas.max()
    return bool(is_uniform and areas.sum() >= MIN_DATA_FRACTION * is_finite.sum())


def _is_connected(is_data: np.ndarray, min_component_fraction: float) -> bool:
    """Check that the data of each plane are in components of at least `min_component_fraction` of their area."""
    for plane_data in is_data:
        sizes = np.bincount(ndimage.label(plane_data)[0][plane_data], minlength=1)
        if sizes[sizes >= min_component_fraction * sizes.sum()].sum() < MIN_CONNECTED_FRACTION * sizes.sum():
            return False
    return True


def _is_along_border(is_padding: np.ndarray, is_data: np.ndarray) -> bool:
    """Check that the padding follows the image border."""
    is_outside = ~(is_padding | is_data)
    touches_outside = ndimage.binary_dilation(is_outside, IN_PLANE_CROSS) & is_padding
    touches_outside[:, [0, -1]] = is_padding[:, [0, -1]]
    touches_outside[:, :, [0, -1]] = is_padding[:, :, [0, -1]]
    touches_data = ndimage.binary_dilation(is_data, IN_PLANE_CROSS) & is_padding
    return bool(touches_outside.sum() >= MIN_BORDER_CONTACT * touches_data.sum())


def _is_rectangular_gap(is_padding: np.ndarray) -> bool:
    """Check that the padding is a union of rectangles that is the same in all planes, such as a missing tile."""
    is_common = np.all(is_padding, axis=0)
    return bool(is_common.sum() >= MIN_PLANE_AREA_RATIO * is_padding.any(axis=0).sum()) and _is_rectangular(is_common)


def _is_rectangular(mask: np.ndarray) -> bool:
    """Check that the planes of a (..., Y, X) mask are unions of a few rectangles."""
    steps_y = np.diff(mask, axis=-2)
    steps_x = np.diff(mask, axis=-1)
    corner_count = np.diff(steps_y, axis=-1).sum()
    return bool(corner_count <= MAX_CORNER_FRACTION * (steps_y.sum() + steps_x.sum()))
