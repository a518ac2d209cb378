"""The precision of the first 20 items of the review queue, and their effect. This requires scikit-learn.

python benchmarks/review.py          score the queue
python benchmarks/review.py --fit    first fit its classifier, on other phantoms
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
from phantoms import generate_hard_phantoms
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from sklearn.neural_network import MLPClassifier
from tables import Row, average_rows, print_table

import vesseltrace as vt
from vesseltrace.editing.operations import attach_path, delete_edges
from vesseltrace.editing.review.candidates import BRIDGE, CROSSING, FEATURE_NAMES, GAP, MISSED_VESSEL, ErrorCandidate
from vesseltrace.editing.review.error_classifier import BIAS_KEY, OUTPUT_KEY, WEIGHTS_FILE
from vesseltrace.editing.review.error_detection import ErrorDetector
from vesseltrace.graph.edge_array import EdgeDiff
from vesseltrace.graph.graph import Graph
from vesseltrace.graph.segments import Segments
from vesseltrace.metrics.centerlines import resample_centerlines, score_centerlines, score_topology
from vesseltrace.project.editor import GraphEditor
from vesseltrace.project.review import ReviewQueue
from vesseltrace.project.storage.edges import VESSEL_LAYER
from vesseltrace.project.storage.history import HistoryEntry
from vesseltrace.project.tile_data import TileData
from vesseltrace.synthetic.phantoms import Phantom, make_standard_phantom

SCORED_ITEM_COUNT = 20
MIN_MATCH_DISTANCE_UM = 5
MAX_CANDIDATES_PER_PHANTOM = 300  # more are down-weighted, so that one phantom does not dominate the fit
SCORE_TITLES = {"f1": "F1", "junction_f1": "junction F1", "skeleton_error_um": "error, µm"}


class TrainingSample(NamedTuple):
    features: dict[str, float]
    is_error: bool
    weight: float


class ErrorOracle:
    """Decides from the true graph alone whether a candidate is an error that its fix corrects."""

    def __init__(self, phantom: Phantom) -> None:
        self._truth = phantom.vessels
        self._samples = resample_centerlines(self._truth)
        self._sample_tree = KDTree(self._samples.positions)
        self._node_tree = KDTree(self._truth.positions)

    def is_error(self, candidate: ErrorCandidate, graph: Graph) -> bool:
        points = candidate.points
        length = float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum())
        if candidate.kind == GAP:
            return bool(self._is_on_vessel(points[[0, -1]]).all()) and self._is_connected(points[0], points[-1], length)
        if candidate.kind == MISSED_VESSEL:
            return bool(self._is_on_vessel(points).mean() > 0.6)
        if candidate.kind == CROSSING:
            return self._is_crossing(points, length)
        if candidate.kind == BRIDGE:
            is_off_vessel = bool(self._is_on_vessel(points).mean() < 0.5)
            return is_off_vessel or not self._is_connected(points[0], points[-1], length)
        return bool(self._is_on_vessel(_select_free_half(points, graph)).mean() < 0.5)

    def _is_on_vessel(self, positions: np.ndarray) -> np.ndarray:
        distances, sample_indices = self._sample_tree.query(positions)
        return distances <= np.maximum(MIN_MATCH_DISTANCE_UM, 0.5 * self._samples.radii[sample_indices])

    def _is_connected(self, first: np.ndarray, second: np.ndarray, length: float) -> bool:
        """Check for a true path between two positions that is not much longer than `length` µm."""
        first_node, second_node = self._node_tree.query([first, second])[1]
        max_radius = self._samples.radii[self._sample_tree.query([first, second])[1]].max()
        max_length = 1.5 * length + 2 * max_radius + 10
        path_lengths = csgraph.dijkstra(self._truth.weighted_adjacency, indices=first_node, limit=max_length)
        return bool(np.isfinite(path_lengths[second_node]))

    def _is_crossing(self, points: np.ndarray, length: float) -> bool:
        first_start, first_end, _, second_start, second_end = points
        vessels = ((first_start, first_end), (second_start, second_end))
        if not all(self._is_connected(start, end, float(np.linalg.norm(start - end))) for start, end in vessels):
            return False
        return not self._is_connected(first_start, second_start, length / 2)


def _select_free_half(points: np.ndarray, graph: Graph) -> np.ndarray:
    """Return the half of a spur that holds its free end, or all of a segment that is not a spur."""
    is_first_free, is_last_free = graph.degrees[KDTree(graph.positions).query(points[[0, -1]])[1]] == 1
    if is_first_free == is_last_free:
        return points
    middle_index = len(points) // 2
    return points[middle_index:] if is_last_free else points[: middle_index + 1]


def make_editor(phantom: Phantom, error_count: int = 0) -> GraphEditor:
    """Open the model's tracing or, if `error_count` is not 0, the true graph with that many errors of each kind."""
    stack = vt.Stack.from_arrays("phantom", [phantom.image], phantom.grid.spacing, ("vessels",))
    specimen = vt.Project.create_temporary([]).add_stack(stack)
    vt.extract_tiles(specimen)
    if error_count:
        faulty_graph = add_errors(phantom.graph, error_count, np.random.default_rng(0), phantom.grid.bounds)
        diff = EdgeDiff.from_graphs(specimen.read_graph(), faulty_graph)
        specimen.apply_entry(0, HistoryEntry("Extract", {VESSEL_LAYER: diff}))
    return GraphEditor(specimen, 0, TileData.load(specimen, 0).make_image_context(0))


def add_errors(graph: Graph, error_count: int, rng: np.random.Generator, box: np.ndarray) -> Graph:
    """Add `error_count` gaps, spurs and false bridges each, at the middles of long segments."""
    tree = KDTree(graph.positions)
    middle_nodes = iter(rng.permutation([nodes[len(nodes) // 2] for nodes in Segments(graph) if len(nodes) > 14]))
    gaps = [
        tree.query_ball_point(graph.positions[node], rng.uniform(3, 9)) for node in islice(middle_nodes, error_count)
    ]
    faulty_graph = delete_edges(graph, np.isin(graph.edges, np.concatenate(gaps)).any(axis=1))
    spur_count = 0
    bridge_count = 0
    for node in middle_nodes:
        start = graph.positions[node]
        direction = rng.normal(size=3)
        end = start + direction / np.linalg.norm(direction) * (graph.radii[node] + rng.uniform(8, 20))
        distance, end_node = tree.query(end)
        is_end_clear = distance > graph.radii[end_node] + 5 and ((end > box[0] + 12) & (end < box[1] - 12)).all()
        wall_distance = np.linalg.norm(graph.positions[end_node] - start) - graph.radii[[node, end_node]].sum()
        if spur_count < error_count and is_end_clear:
            spur_count += 1
            end_node = None
        elif bridge_count < error_count and wall_distance > 6:
            bridge_count += 1
            end = graph.positions[end_node]
        else:
            continue
        faulty_graph = attach_path(faulty_graph, Graph(np.linspace(start, end, 8), [4] * 8), node, end_node)
    return Graph(faulty_graph.positions, faulty_graph.radii, faulty_graph.edges)


def collect_training_samples() -> dict[str, list[TrainingSample]]:
    """Label the candidates of phantoms that are not scored, and group them by kind."""
    samples = defaultdict(list)
    planted_cases = [(make_standard_phantom(seed), 15) for seed in (1000, 1001)]
    for phantom, error_count in chain(planted_cases, zip(generate_hard_phantoms(1000, 48, 2000), repeat(0))):
        editor = make_editor(phantom, error_count)
        oracle = ErrorOracle(phantom)
        is_boundary_end = editor.specimen.find_boundary_ends(editor.graph, editor.box)
        candidates = list(ErrorDetector(editor.graph, editor.image_context, is_boundary_end))
        for candidate in candidates:
            weight = min(MAX_CANDIDATES_PER_PHANTOM / len(candidates), 1)
            is_error = oracle.is_error(candidate, editor.graph)
            samples[candidate.kind].append(TrainingSample(candidate.features, is_error, weight))
    return samples


def fit_classifier(kind: str, samples: list[TrainingSample]) -> dict[str, np.ndarray]:
    """Fit a one-layer network, and return its weights with the input standardization folded in."""
    feature_names = FEATURE_NAMES[kind]
    values = np.array([[sample.features[name] for name in feature_names] for sample in samples], float)
    means = values.mean(axis=0)
    scales = values.std(axis=0) + 0.05
    classifier = MLPClassifier((12,), "tanh", solver="lbfgs", alpha=6, max_iter=150, random_state=0)
    classifier.fit(
        (values - means) / scales,
        [sample.is_error for sample in samples],
        sample_weight=[sample.weight for sample in samples],
    )
    input_weights = classifier.coefs_[0] / scales[:, None]
    return dict(zip(feature_names, input_weights, strict=True)) | {
        BIAS_KEY: classifier.intercepts_[0] - means @ input_weights,
        OUTPUT_KEY: np.append(classifier.coefs_[1], classifier.intercepts_[1]),
    }


def write_weights(samples_by_kind: dict[str, list[TrainingSample]]) -> None:
    """Fit a classifier for each kind, and write them as JSON with one line for each feature."""
    sections = []
    for kind, samples in sorted(samples_by_kind.items()):
        lines = ",\n".join(
            f'    "{name}": {row.round(3).tolist()}' for name, row in fit_classifier(kind, samples).items()
        )
        sections.append(f'  "{kind}": {{\n{lines}\n  }}')
    WEIGHTS_FILE.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def score_queue(phantoms: Iterable[Phantom], error_count: int) -> Row:
    """Accept the first items of each phantom's queue, and score them and the graph."""
    verdicts: list[bool] = []
    rows = []
    for phantom in phantoms:
        editor = make_editor(phantom, error_count)
        oracle = ErrorOracle(phantom)
        graph_before = editor.graph
        queue = ReviewQueue(editor)
        for _ in range(SCORED_ITEM_COUNT):
            if not queue.current:
                break
            verdicts.append(oracle.is_error(queue.current.candidate, editor.graph))
            queue.answer_proposal(editor, accept=True)
        row = {}
        for stage, graph in (("before", graph_before), ("after", editor.graph)):
            scores = score_centerlines(graph, phantom.graph) | score_topology(graph, phantom.graph)
            row |= {f"{title} {stage}": scores[name] for name, title in SCORE_TITLES.items()}
        rows.append(row)
    return {"items": len(verdicts), "true errors": float(np.mean(verdicts))} | average_rows(rows)


if __name__ == "__main__":
    if "--fit" in sys.argv:
        write_weights(collect_training_samples())
    results = {
        "planted errors": score_queue(map(make_standard_phantom, range(4)), error_count=10),
        "the model's errors": score_queue(generate_hard_phantoms(0, 12, 2000), error_count=0),
    }
    print_table(f"first {SCORED_ITEM_COUNT} items", results)
