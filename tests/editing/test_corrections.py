import numpy as np
import pytest
from helpers.editing_cases import EDIT_CASES, read_deleted_graph
from helpers.shapes import count_topology, make_editor, make_ideal_maps, make_ladder_graph

import vesseltrace as vt
from vesseltrace.editing.corrections import merge_corrections
from vesseltrace.tracing.tracer import trace_maps


@pytest.mark.parametrize("edit_name", EDIT_CASES)
def test_merge_corrections_shifted_tracing_keeps_edit(tmp_path, edit_name):
    editor = make_editor(tmp_path, make_ladder_graph())
    specimen = editor.specimen
    EDIT_CASES[edit_name].apply_edit(editor)
    for seed in range(3):
        shifted_graph = make_ladder_graph().translate(np.random.default_rng(seed).uniform(-1.5, 1.5, 3))
        retraced_graph = trace_maps(make_ideal_maps(shifted_graph, specimen.grid), vt.TraceSettings())
        merged_graph = merge_corrections(
            retraced_graph, editor.graph, read_deleted_graph(specimen), specimen.mean_voxel_size
        )
        assert count_topology(merged_graph) == EDIT_CASES[edit_name].expected_topology, f"seed {seed}"
        assert merged_graph.length == pytest.approx(editor.graph.length, rel=0.04), f"seed {seed}"
