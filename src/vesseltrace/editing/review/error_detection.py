"""Enumerate the possible errors of a tracing. Each kind has a detector module."""

from collections.abc import Iterator

import numpy as np

from ...graph.graph import Graph
from ..image_context import ImageContext
from .candidates import ErrorCandidate
from .crossings import find_crossings
from .detection_context import DetectionContext
from .false_segments import find_false_segments
from .gaps import find_gaps
from .missed_vessels import find_missed_vessels


class ErrorDetector:
    """An iterable of the error candidates in a graph, unranked. Edited segments and junctions are not candidates.

    Parameters
    ----------
    graph : Graph
    image_context : ImageContext
    is_boundary_end : (N,) ndarray of bool
        The ends whose vessel may continue outside the traced region. They are not gaps.
    """

    def __init__(self, graph: Graph, image_context: ImageContext, is_boundary_end: np.ndarray) -> None:
        self._context = DetectionContext(graph, image_context, is_boundary_end)

    def __iter__(self) -> Iterator[ErrorCandidate]:
        yield from find_gaps(self._context)
        yield from find_false_segments(self._context)
        yield from find_crossings(self._context)
        yield from find_missed_vessels(self._context)
