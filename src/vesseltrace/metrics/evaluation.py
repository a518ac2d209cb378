"""`vt.evaluate`: compute every score that applies to a result and its ground truth."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import AmbiguousInputError, InputError
from ..graph.graph import Graph
from ..image.grid import Grid, Volume, validate_spacing
from ..image.volume import Foreground, as_mask, as_volume
from ..pipeline import Extraction, trace_mask
from .centerlines import DEFAULT_TOLERANCE_UM, SAMPLES_PER_TOLERANCE, score_centerlines, score_topology
from .masks import compute_dice, compute_graph_cl_dice, dilate_mask, sample_nearest
from .walls import WallCounts, count_wall_matches, find_mask_boundary, suppress_non_maxima, wall_scores

MAX_VOXEL_COUNT = 2**28
MAX_SAMPLE_COUNT = 5e7  # of points along a graph
VESSEL_PROBABILITY_THRESHOLD = 0.5
MAX_MICROSCOPY_RADIUS_UM = 100.0  # a larger median radius indicates CT or MR
ANGIOGRAPHY_TOLERANCE_UM = 2000.0


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes
    ----------
    scores : dict of str to float
        The scores that apply, as defined in docs/scores.md.
    walls : WallCounts or None
        The input of `wall_scores` and `plot_walls`, if the walls were scored.
    """

    scores: dict[str, float]
    walls: WallCounts | None = None


def evaluate(
    found: Extraction | Graph | Volume,
    truth: Graph | Volume,
    spacing: Iterable[float] | None = None,
    *,
    tolerance: float | None = None,
    partial: bool = False,
    walls: bool = False,
    foreground: Foreground | None = None,
    result_foreground: Foreground | None = None,
) -> Evaluation:
    """Score a result against the ground truth.

    Both must be in the same coordinate frame. A mask is traced to obtain its graph.

    Parameters
    ----------
    found : Extraction, Graph or (Z, Y, X) array
        The result. An array is a mask. The mask of an extraction is where its vessel map exceeds 0.5.
    truth : Graph or (Z, Y, X) array
        The ground truth. A mask must have the shape of the result's mask, and at most 2**28 voxels.
    spacing : (z, y, x) of float, optional
        The voxel size of the masks in µm. It is required with a mask, unless `found` is an extraction, whose own
        voxel size applies.
    tolerance : float, optional
        The maximum distance in µm between centerlines that match. By default 5, or 2,000 if the true median radius
        is over 100 µm.
    partial : bool, default False
        Whether `truth` is a mask of only some vessels. Nothing over 20 voxels from them then counts, and the
        topology is not scored.
    walls : bool, default False
        Whether to score the walls too, which takes longer. Neither input may be a graph.
    foreground, result_foreground : int or str, optional
        The values that are vessel in the mask of `truth` and of `found`, such as "2" or ">127". By default they are
        inferred from each mask.

    Returns
    -------
    Evaluation
        Its ``scores`` are a dict: those of the centerlines and the topology, with ``dice`` and ``cl_dice`` if both
        inputs have masks. docs/scores.md defines them. Its ``walls`` are None unless `walls` is True.

    Raises
    ------
    InputError
        If `truth` has no vessels, the shapes differ, `spacing` is missing, `tolerance` is too small, or `partial` or
        `walls` lacks its masks.
    AmbiguousInputError
        If the values that are vessel in a mask can't be inferred.

    See Also
    --------
    wall_scores, plot_walls : Pool the walls of several evaluations.

    Examples
    --------
    >>> evaluation = vt.evaluate(vt.extract(image, spacing), true_mask)
    >>> dice = evaluation.scores["dice"]
    """
    mask = None
    if isinstance(found, Extraction):
        spacing = found.grid.spacing
        mask = load_mask(found.vessel, f">{VESSEL_PROBABILITY_THRESHOLD}")
    elif not isinstance(found, Graph):
        mask = load_result_mask(found, result_foreground)
    true_mask = None if isinstance(truth, Graph) else load_mask(truth, foreground)
    if mask is not None and true_mask is not None and mask.shape != true_mask.shape:
        raise InputError(f"The result has shape {mask.shape}, but the truth has {true_mask.shape}.")
    if (partial and true_mask is None) or (walls and (mask is None or true_mask is None)):
        raise InputError(f"walls={walls}, partial={partial}: these are scored on masks, not on tracings.")
    graph = _get_or_trace_graph(found, mask, spacing)
    true_graph = _get_or_trace_graph(truth, true_mask, spacing)
    tolerance = _resolve_tolerance(tolerance, graph, true_graph)

    scores = {"tolerance_um": tolerance}
    wall_counts = None
    if true_mask is not None:
        grid = Grid(true_mask.shape, validate_spacing(spacing))
        scored_mask = dilate_mask(true_mask) if partial else np.ones_like(true_mask)
        is_node_scored = sample_nearest(scored_mask, grid, graph.positions)
        graph = graph.with_edges(graph.edges[is_node_scored[graph.edges].all(axis=1)])
        if mask is not None:
            scores["dice"] = compute_dice(mask & scored_mask, true_mask)
            scores["cl_dice"] = compute_graph_cl_dice(mask, true_mask, graph, true_graph, grid)
            if walls:
                wall_counts = count_wall_matches(_compute_thinned_walls(found, mask), true_mask)
                scores |= wall_scores([wall_counts])
    scores |= score_centerlines(graph, true_graph, tolerance=tolerance)
    if not partial:  # cropping the result to the labeled vessels creates ends and opens loops
        scores |= score_topology(graph, true_graph, tolerance)
    return Evaluation(scores, wall_counts)


def load_mask(mask: Volume, foreground: Foreground | None = None) -> np.ndarray:
    """Read a mask as a (Z, Y, X) boolean array that is True at the `foreground` values, by default inferred."""
    volume = as_volume(mask)
    validate_mask_size(volume.shape)
    return as_mask(np.asarray(volume[:]), foreground)[:]


def load_result_mask(mask: Volume, result_foreground: Foreground | None) -> np.ndarray:
    """Call `load_mask` on a result, so that an error names the parameter `result_foreground`."""
    try:
        return load_mask(mask, result_foreground)
    except AmbiguousInputError as error:
        message = str(error).replace("foreground (--foreground)", "result_foreground (--result-foreground)")
        raise AmbiguousInputError(f"In the result: {message}", "result_foreground", error.suggestions) from error


def validate_mask_size(shape: tuple[int, ...]) -> None:
    """Raise `InputError` if a mask of this shape is too large to score."""
    voxel_count = math.prod(shape)
    if voxel_count > MAX_VOXEL_COUNT:
        raise InputError(
            f"A mask has {voxel_count:.1e} voxels, and at most {MAX_VOXEL_COUNT:.1e} are scored. Score its tiles."
        )


def _get_or_trace_graph(
    vessels: Extraction | Graph | Volume, mask: np.ndarray | None, spacing: Iterable[float] | None
) -> Graph:
    """Return the graph of `vessels`, or else trace their loaded `mask`."""
    if isinstance(vessels, Extraction):
        return vessels.graph
    if isinstance(vessels, Graph):
        return vessels
    assert mask is not None
    return trace_mask(mask, spacing)


def _compute_thinned_walls(result: Extraction | Graph | Volume, mask: np.ndarray) -> np.ndarray:
    """Return the ridges of an extraction's wall map, or else the boundary of `mask`."""
    if isinstance(result, Extraction):
        return suppress_non_maxima(result.wall[:])
    return find_mask_boundary(mask)


def _resolve_tolerance(tolerance_um: float | None, graph: Graph, true_graph: Graph) -> float:
    """Return the validated `tolerance_um`, or if it is None the default for the median radius of `true_graph`."""
    if not true_graph.length:
        raise InputError("truth contains no vessels: its centerline length is 0.")
    if tolerance_um is None:
        is_angiography = np.median(true_graph.radii) > MAX_MICROSCOPY_RADIUS_UM
        tolerance_um = ANGIOGRAPHY_TOLERANCE_UM if is_angiography else DEFAULT_TOLERANCE_UM
    min_tolerance_um = SAMPLES_PER_TOLERANCE * max(graph.length, true_graph.length) / MAX_SAMPLE_COUNT
    if not min_tolerance_um <= tolerance_um < np.inf:
        raise InputError(
            f"For this length of vessels, the tolerance must be at least {min_tolerance_um:.2g} µm,"
            f" got {tolerance_um:g}."
        )
    return tolerance_um
