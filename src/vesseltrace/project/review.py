"""A tile's review queue: import conflicts, then likely errors in descending order of probability."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..editing.geometry import compute_point_bounds, expand_box
from ..editing.review.candidates import BRIDGE, CROSSING, GAP, ISOLATED_SEGMENT, MISSED_VESSEL, SPUR, ErrorCandidate
from ..editing.review.error_classifier import has_error_geometry, predict_error_probability
from ..editing.review.error_detection import ErrorDetector
from ..graph.edge_array import EDGE_SHAPE, EdgeArray, EdgeDiff, as_edge_array, compute_edge_bounds
from .editor import GraphEditor
from .history_titles import ACCEPT_TITLE, DISMISS_TITLE
from .specimen import Specimen
from .storage.edges import DELETED_LAYER, DISMISSED_LAYER
from .storage.history import HistoryEntry
from .swc import conflicts

MIN_ERROR_PROBABILITY = 0.65
DECISION_RANGE_VOXELS = 5  # a dismissal or a deletion this near to a candidate is considered
FIX_MARGIN_VOXELS = 50
MAX_RESTORED_FRACTION = 0.6  # of a fix's new edges; with more inside deleted vessels, it is not proposed

CONFLICT = "conflict"
# These codes are stored in projects. A conflict has none: dismissing it removes it.
DISMISSAL_CODES = {GAP: 0, BRIDGE: 1, SPUR: 2, ISOLATED_SEGMENT: 3, CROSSING: 4, MISSED_VESSEL: 5}
QUESTIONS = {
    CONFLICT: "An imported file and the project disagree here. Accept switches versions; Dismiss keeps this one.",
    GAP: "A gap? Accept joins these.",
    BRIDGE: "A weak link? Accept deletes it.",
    SPUR: "A false spur? Accept deletes it.",
    ISOLATED_SEGMENT: "No vessel? Accept deletes this piece.",
    CROSSING: "Two vessels that only cross? Accept separates them.",
    MISSED_VESSEL: "A missed vessel? Accept adds it.",
}


@dataclass(frozen=True)
class ConflictCandidate(ErrorCandidate):
    """A stored import conflict. Its proposal comes from `conflicts.build_resolution`, not from `fix`."""

    name: str = field(kw_only=True)


@dataclass(frozen=True)
class ReviewProposal:
    """A candidate, and the edit of the current graph that fixes it."""

    candidate: ErrorCandidate
    edit: EdgeDiff

    @property
    def question(self) -> str:
        """The prompt that is displayed for the candidate."""
        return QUESTIONS[self.candidate.kind]

    @property
    def position(self) -> np.ndarray:
        """The (3,) position in µm."""
        return self.candidate.position


class ReviewQueue:
    """The candidates in the tile of `editor`.

    Attributes
    ----------
    tile_key : tuple
        The editor's `tile_key`. The queue is valid only for an editor with the same key.
    candidates : list of ErrorCandidate
        The remaining candidates, including the current one.
    current : ReviewProposal or None
        The proposal for the first candidate, or None if the queue is empty.
    """

    def __init__(self, editor: GraphEditor) -> None:
        self.tile_key = editor.tile_key
        likely_errors = _find_likely_errors(editor)
        self.candidates = [*_find_conflicts(editor.specimen, editor.tile_index), *likely_errors]
        self.current: ReviewProposal | None = None
        self._update_current_proposal(editor.specimen)

    def skip_proposal(self, editor: GraphEditor) -> None:
        """Advance to the next proposal without storing a decision."""
        del self.candidates[:1]
        self._update_current_proposal(editor.specimen)

    def answer_proposal(self, editor: GraphEditor, accept: bool) -> None:
        """Apply the current proposal if `accept`, or else dismiss it permanently. Either can be undone."""
        specimen = editor.specimen
        candidate = self.candidates[0]
        with specimen.lock:
            edit = _build_fix(specimen, candidate)
            layer_edits = {}
            if isinstance(candidate, ConflictCandidate):
                layer_edits = conflicts.build_removal_edits(specimen, candidate.name)
            if edit and accept:
                specimen.apply_user_edit(editor.tile_index, ACCEPT_TITLE, edit, other_layer_edits=layer_edits)
            elif layer_edits:
                specimen.apply_entry(editor.tile_index, HistoryEntry(DISMISS_TITLE, layer_edits))
            elif edit:
                dismissal = EdgeDiff(added=_encode_dismissal(candidate))
                specimen.apply_entry(editor.tile_index, HistoryEntry(DISMISS_TITLE, {DISMISSED_LAYER: dismissal}))
        editor.clear_selection()
        editor.reload_graph()
        self.skip_proposal(editor)

    def _update_current_proposal(self, specimen: Specimen) -> None:
        """Drop the leading candidates whose fix no longer applies, and propose the next."""
        while self.candidates:
            edit = _build_fix(specimen, self.candidates[0])
            if edit:
                self.current = ReviewProposal(self.candidates[0], edit)
                return
            del self.candidates[0]
        self.current = None


def _find_likely_errors(editor: GraphEditor) -> list[ErrorCandidate]:
    """Detect and classify the errors in the editor's tile, and sort them in descending order of probability."""
    is_boundary_end = editor.specimen.find_boundary_ends(editor.graph, editor.box)
    lower_corner, upper_corner = editor.specimen.get_tile_box(editor.tile_index)
    candidates = [
        candidate
        for candidate in ErrorDetector(editor.graph, editor.image_context, is_boundary_end)
        if ((candidate.position >= lower_corner) & (candidate.position < upper_corner)).all()
    ]
    if editor.image_context.maps:
        errors = [
            candidate for candidate in candidates if predict_error_probability(candidate) >= MIN_ERROR_PROBABILITY
        ]
    else:
        errors = [candidate for candidate in candidates if has_error_geometry(candidate)]
    return sorted(errors, key=predict_error_probability, reverse=True)


def _find_conflicts(specimen: Specimen, tile_index: int) -> Iterator[ErrorCandidate]:
    """Yield the unresolved import conflicts of a tile."""
    for name in conflicts.list_conflicts(specimen):
        conflict = conflicts.read_conflict(specimen, name)
        if conflict and conflicts.find_conflict_tile(specimen, conflict) == tile_index:
            points = conflicts.get_conflict_points(specimen, conflict)
            yield ConflictCandidate(CONFLICT, points, features={}, fix=lambda _: None, name=name)


def _build_fix(specimen: Specimen, candidate: ErrorCandidate) -> EdgeDiff | None:
    """Return the fix of `candidate` for the current graph, or None if it is obsolete or the user has rejected it."""
    if isinstance(candidate, ConflictCandidate):
        conflict = conflicts.read_conflict(specimen, candidate.name)
        return conflicts.build_resolution(specimen, conflict) if conflict else None
    if _is_dismissed(specimen, candidate):
        return None
    box = expand_box(compute_point_bounds(candidate.points), FIX_MARGIN_VOXELS * specimen.mean_voxel_size)
    original_graph = specimen.read_graph(box)
    fixed_graph = candidate.fix(original_graph)
    if fixed_graph is None:
        return None
    edit = EdgeDiff.from_graphs(original_graph, fixed_graph)
    adds_vessel = candidate.kind in (GAP, MISSED_VESSEL) and bool(edit)
    if adds_vessel and not candidate.is_near_miss and _restores_deleted_vessel(specimen, edit.added):
        return None
    return edit


def _encode_dismissal(candidate: ErrorCandidate) -> EdgeArray:
    """Encode a dismissal as a zero-length edge whose confidence is its code in `DISMISSAL_CODES`."""
    edges = as_edge_array(np.zeros(EDGE_SHAPE))
    edges.positions[...] = candidate.position
    edges.confidences[...] = DISMISSAL_CODES[candidate.kind]
    return edges


def _is_dismissed(specimen: Specimen, candidate: ErrorCandidate) -> bool:
    """Check whether the user has dismissed a nearby candidate of the same kind."""
    box = expand_box(candidate.position, DECISION_RANGE_VOXELS * specimen.mean_voxel_size)
    dismissals = specimen.edge_store.read_edges(DISMISSED_LAYER, box)
    return bool((dismissals.confidences[:, 0] == DISMISSAL_CODES[candidate.kind]).any())


def _restores_deleted_vessel(specimen: Specimen, edges: EdgeArray) -> bool:
    """Check whether most of `edges` are inside a vessel that the user deleted or cut."""
    box = expand_box(compute_edge_bounds(edges), DECISION_RANGE_VOXELS * specimen.mean_voxel_size)
    deleted_edges = specimen.edge_store.read_edges(DELETED_LAYER, box)
    distances = np.linalg.norm(edges.midpoints[:, None] - deleted_edges.midpoints, axis=2)
    is_restored = (distances < deleted_edges.radii[:, 0] + specimen.mean_voxel_size).any(axis=1)
    return bool(is_restored.mean() > MAX_RESTORED_FRACTION)
