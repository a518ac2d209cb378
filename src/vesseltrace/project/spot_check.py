"""Measure the model's error on the user's tissue: the user traces a random box without seeing the model's result."""

from dataclasses import replace

import numpy as np

from ..editing.image_context import ImageContext
from ..errors import InputError
from ..graph.edge_array import EdgeDiff, to_edge_array
from ..graph.regions import split_at_box
from ..metrics.centerlines import score_centerlines
from .editor import GraphEditor
from .extraction import trace_uncorrected_graph
from .project import Project
from .specimen import Specimen
from .storage.records import SpotCheckResult

BOX_SIZE_PIXELS = (80, 160, 160)  # z, y, x, each in multiples of the voxel size along x
SPOT_CHECK_LAYER_PREFIX = "spot check"  # stored, followed by a space and the check's index


class SpotCheck:
    """A blind tracing of a random box in an extracted tile.

    Parameters
    ----------
    specimen : Specimen
    tile_index : int
    image_context : ImageContext
        The tile's image. Its maps are not used.
    rng : numpy.random.Generator
        Draws the position of the box.

    Attributes
    ----------
    box : (2, 3) ndarray
        The corners in µm.
    editor : GraphEditor
        The editor of the user's tracing, which is in a temporary project until it is stored.

    Raises
    ------
    InputError
        If the tile has not been extracted.
    """

    def __init__(
        self, specimen: Specimen, tile_index: int, image_context: ImageContext, rng: np.random.Generator
    ) -> None:
        if not specimen.get_tile_record(tile_index).origin:
            raise InputError("Extract this tile first.")
        self.specimen = specimen
        self.tile_index = tile_index
        self.tile_key = (specimen, tile_index, specimen.spacing)
        lower_corner, upper_corner = specimen.grid.crop(specimen.get_tile_core(tile_index)).bounds
        size_um = np.minimum(np.array(BOX_SIZE_PIXELS) * specimen.spacing[2], upper_corner - lower_corner)
        box_origin = lower_corner + rng.random(3) * (upper_corner - lower_corner - size_um)
        self.box = np.stack([box_origin, box_origin + size_um])
        stack = replace(specimen.stack, partial_spacing=specimen.spacing)
        temporary_specimen = Project.create_temporary([]).add_stack(stack)
        # With the model's maps, the user's tracing would agree with the model by construction.
        self.editor = GraphEditor(temporary_specimen, 0, replace(image_context, maps=None))

    def score_tracing(self) -> SpotCheckResult:
        """Score the model's uncorrected graph against the user's tracing. Nothing is stored.

        Raises
        ------
        InputError
            If the user has traced nothing inside the box.
        """
        reference_graph = self.editor.graph
        predicted_graph = trace_uncorrected_graph(self.specimen, self.tile_index)
        reference_length_um = split_at_box(reference_graph, self.box)[0].length
        if not reference_length_um:
            raise InputError("Trace the vessels in the box first. If it holds none, cancel and start another.")
        scores = score_centerlines(predicted_graph, reference_graph, box=self.box)
        diagonal_um = float(np.linalg.norm(np.ptp(self.box, axis=0)))
        return SpotCheckResult(
            tile=self.tile_index,
            box_voxels=self.specimen.grid.to_index(self.box).tolist(),
            traced_um=reference_length_um,
            found_um=split_at_box(predicted_graph, self.box)[0].length,
            skeleton_error_um=min(scores["skeleton_error_um"], diagonal_um),
            f1_5um=scores["f1"],
        )

    def store_result(self, result: SpotCheckResult) -> None:
        """Add the user's tracing and its `result` to the specimen's spot checks."""
        reference_graph = self.editor.graph
        previous_results = self.specimen.record.spot_checks
        layer = f"{SPOT_CHECK_LAYER_PREFIX} {len(previous_results)}"
        with self.specimen.project.transaction():
            self.specimen.edge_store.apply_diff(
                layer, EdgeDiff(added=to_edge_array(reference_graph)), self.specimen.spacing
            )
            self.specimen.update_record(spot_checks=[*previous_results, result])
