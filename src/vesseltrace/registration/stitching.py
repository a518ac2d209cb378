"""Correct stage positioning errors in y and x by cross-correlating the overlaps of adjacent tiles."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ..image.stack import Stack
from ..utils.progress import ProgressCallback, ignore_progress
from .correlation import find_overlapping_pairs, measure_shift, orient_tiles

MAX_RESIDUAL_PIXELS = 1.5
REGULARIZATION = 1e-6
ROUNDING_OFFSET = 0.501  # all halves round up, so that two tiles keep their distance
THREAD_COUNT = 4


def register_tiles(stack: Stack, progress: ProgressCallback = ignore_progress) -> Stack:
    """Correct the y and x origins of a mosaic's tiles.

    Parameters
    ----------
    stack : Stack
        The mosaic. If its layout comes from stage positions, the orientation of the stage axes is determined first.
    progress : callable, optional
        Receives the fraction of the overlaps that have been measured.

    Returns
    -------
    Stack
        A copy with integer origins. A tile whose overlaps show no structure keeps its stage position.
    """
    if len(stack.tiles) == 1:
        return stack
    if stack.stage:
        stack = replace(orient_tiles(stack), stage=None)
    matched_pairs, shifts = _measure_shifts(stack, progress)
    corrections = _solve_corrections(len(stack.tiles), matched_pairs, shifts)
    origins = np.array([tile.origin for tile in stack.tiles])
    return stack.with_tile_origins(origins + np.pad(corrections, ((0, 0), (1, 0))))


def _measure_shifts(stack: Stack, progress: ProgressCallback) -> tuple[np.ndarray, np.ndarray]:
    """Return the (P, 2) index pairs of the tiles whose overlaps match, and their (P, 2) shifts in pixels."""
    pairs = find_overlapping_pairs(stack)
    matched_pairs = []
    shifts = []
    pool = ThreadPoolExecutor(THREAD_COUNT)
    try:
        for pair_index, shift in enumerate(pool.map(partial(measure_shift, stack), pairs)):
            progress(pair_index / len(pairs))
            if shift is not None:
                matched_pairs.append(pairs[pair_index])
                shifts.append(shift)
    finally:
        pool.shutdown(cancel_futures=True)
    return np.array(matched_pairs, int).reshape(-1, 2), np.array(shifts).reshape(-1, 2)


def _solve_corrections(tile_count: int, pairs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Fit minimum-norm (tile_count, 2) corrections to `shifts` by least squares, removing outliers one at a time."""
    while len(pairs):
        rows = np.arange(len(pairs)).repeat(2)
        signs = np.tile([-1.0, 1.0], len(pairs))
        incidence = sparse.csc_array((signs, (rows, pairs.ravel())), (len(pairs), tile_count))
        normal_matrix = incidence.T @ incidence + REGULARIZATION * sparse.eye_array(tile_count)
        corrections = spsolve(normal_matrix, incidence.T @ shifts)
        residuals = np.abs(incidence @ corrections - shifts).max(axis=1)
        if residuals.max() <= MAX_RESIDUAL_PIXELS:
            return np.floor(corrections + ROUNDING_OFFSET)
        outlier_index = residuals.argmax()
        pairs = np.delete(pairs, outlier_index, axis=0)
        shifts = np.delete(shifts, outlier_index, axis=0)
    return np.zeros((tile_count, 2))
