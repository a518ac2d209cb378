"""Extraction, persistence and undo in a project."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from helpers.shapes import (
    SPACING,
    count_topology,
    is_same_graph,
    make_click_ray,
    make_editor,
    make_ladder_graph,
    make_polyline,
    render_image,
    write_stack,
)

import vesseltrace as vt
from vesseltrace.graph.edge_array import EdgeDiff, to_edge_array
from vesseltrace.metrics.centerlines import score_centerlines
from vesseltrace.project.extraction import ExtractionBackend, create_predictor
from vesseltrace.project.sources.paths import SourceNotFoundError
from vesseltrace.project.swc.exchange import import_swc

LADDER_TOPOLOGY = (1, 4, 4, 1)
# For each line of input, fork a process that prints its id and then increments all radii until it is killed.
WRITER_SCRIPT = """
import os, sys
import vesseltrace as vt
from vesseltrace.graph.edge_array import EdgeDiff
from vesseltrace.project import project
for _ in sys.stdin:
    child_pid = os.fork()
    if child_pid == 0:
        specimen = vt.Project(sys.argv[1]).specimens[0]
        print(os.getpid(), flush=True)
        while True:
            graph = specimen.read_graph()
            specimen.apply_user_edit(0, "Widen", EdgeDiff.from_graphs(graph, graph.replace(radii=graph.radii + 1)))
            print(graph.radii[0] + 1, flush=True)
    os.waitpid(child_pid, 0)
    print("killed", flush=True)
"""


@pytest.fixture
def specimen(tmp_path, tiles):
    with vt.Project(tmp_path / "work") as project:
        project.configure(roles={"vessels": 0})
        yield project.add(tiles)[0]


def get_tile_states(specimen):
    return [specimen.get_tile_record(index).state for index in specimen.tiles]


def add_vessel(specimen, tile_index, start_um, stop_um):
    specimen.apply_user_edit(tile_index, "Connect", EdgeDiff(added=to_edge_array(make_polyline(start_um, stop_um))))


def test_extract_tiles_in_any_order_matches_extraction_of_the_whole_stack(specimen):
    vt.extract_tiles(specimen, [3, 0])
    assert get_tile_states(specimen) == ["extracted", "new", "new", "extracted"]
    vt.extract_tiles(specimen)
    graph = specimen.read_graph()
    expected_graph = vt.extract(specimen.stack.data[0], SPACING).graph
    assert graph.length == pytest.approx(expected_graph.length, rel=0.005)
    assert count_topology(graph) == pytest.approx(count_topology(expected_graph), abs=2)
    assert score_centerlines(graph, expected_graph)["f1"] > 0.995


def test_extract_tiles_changed_settings_repeats_only_the_affected_stages(specimen):
    backend = ExtractionBackend(extract=Mock(wraps=vt.extract), load_model=Mock(wraps=create_predictor))
    vt.extract_tiles(specimen, workers=backend)
    assert backend.extract.call_count == 4
    assert backend.load_model.call_count == 1
    original_graph = specimen.read_graph()

    specimen.set_review_status(0, "approved")
    specimen.project.configure(trace=vt.TraceSettings(prune=6))
    vt.extract_tiles(specimen, workers=backend)
    assert backend.extract.call_count == 4
    assert backend.load_model.call_count == 1
    assert specimen.read_graph().length < original_graph.length
    assert [specimen.get_tile_record(index).origin.trace.prune for index in specimen.tiles] == [1.2, 6, 6, 6]
    for tile_index in (3, 2, 1):
        specimen.undo(tile_index)
    assert is_same_graph(specimen.read_graph(), original_graph)

    specimen.project.configure(roles={"vessels": 1})
    vt.extract_tiles(specimen, [1], workers=backend)
    assert backend.extract.call_count == 5


def test_result_excluded_tile_is_omitted_until_it_is_reincluded(specimen):
    vt.extract_tiles(specimen)
    specimen.set_review_status(3, "excluded")
    assert 0.5 < specimen.result().length / specimen.read_graph().length < 0.95
    tile_corner_um = specimen.get_tile_box(3)[0, 1:].max()
    assert (specimen.result().positions[:, 1:].min(axis=1) < tile_corner_um + 5).all()
    specimen.set_review_status(3, None)
    assert is_same_graph(specimen.result(), specimen.read_graph())


def test_project_moved_with_its_images_restores_all_data(tmp_path, specimen):
    vt.extract_tiles(specimen, [1])
    specimen.set_review_status(2, "excluded")
    region = np.s_[3:5, 250:270, 0:300]
    labels = np.random.default_rng(0).integers(0, 4, (2, 20, 300), np.uint8)
    specimen.write_labels(region, labels)
    graph = specimen.read_graph()
    origins = specimen.record.origins
    assert origins == [(0, 0, 0), (0, 0, 170), (0, 170, 0), (0, 170, 170)]
    specimen.project.close()
    (tmp_path / "moved").mkdir()
    for name in ("work", "tumour"):
        shutil.move(tmp_path / name, tmp_path / "moved")
    # The stored positions take precedence over later ones in the files.
    configuration = "".join(f"tile {index}.tif;;({index}00, 0)\n" for index in range(4))
    (tmp_path / "moved/tumour/TileConfiguration.txt").write_text(configuration)

    with vt.Project(tmp_path / "moved/work") as project:
        (reopened_specimen,) = project.specimens
        assert [tile.origin for tile in reopened_specimen.stack.tiles] == origins
        assert is_same_graph(reopened_specimen.read_graph(), graph)
        assert get_tile_states(reopened_specimen) == ["new", "extracted", "excluded", "new"]
        assert np.array_equal(reopened_specimen.read_labels(region), labels)
        assert not reopened_specimen.read_labels(np.s_[5:9, 0:300, 0:300]).any()
        assert project.settings.roles == {"vessels": 0}
        assert reopened_specimen.get_tile_record(1).origin.model == "unet-convlstm"


def test_relocate_missing_images_rejects_other_pixels_and_finds_siblings(tmp_path, tumour):
    with vt.Project(tmp_path / "work") as project:
        for name, image in (("a", tumour.image), ("b", tumour.image[::-1])):
            project.add(write_stack(tmp_path / "old" / f"{name}.tif", image))
    (tmp_path / "old").rename(tmp_path / "new")
    with vt.Project(tmp_path / "work") as project:
        first_specimen, second_specimen = project.specimens
        with pytest.raises(SourceNotFoundError, match=r"old.a\.tif"):
            _ = first_specimen.stack
        with pytest.raises(SourceNotFoundError, match="holds other images"):
            project.relocate(first_specimen, write_stack(tmp_path / "other" / "a.tif", tumour.image + 1))
        project.relocate(first_specimen, tmp_path / "new")
        assert np.array_equal(second_specimen.stack.data[0], tumour.image[::-1])


def test_open_path_draft_is_saved_in_the_image_directory_only_after_extraction(tmp_path):
    image_path = write_stack(tmp_path / "a.tif", render_image(make_ladder_graph()))
    with vt.Project.open_path(image_path) as project:
        assert list(tmp_path.iterdir()) == [image_path]
        vt.extract_tiles(project.specimens[0])
        assert project.directory == tmp_path / "a.tif.vesseltrace"
    with vt.Project.open_path(image_path) as project:
        assert [count_topology(specimen.read_graph()) for specimen in project.specimens] == [LADDER_TOPOLOGY]


def test_set_spacing_rescales_the_graph_and_its_history(tmp_path):
    editor = make_editor(tmp_path, make_ladder_graph())
    editor.select_by_ray(make_click_ray(40, 100, 65))
    editor.delete_selection()
    editor.specimen.set_spacing((10, 1.66, 1.66))
    assert editor.specimen.read_graph().length == pytest.approx(2 * 440)
    editor.undo()
    assert editor.specimen.read_graph().length == pytest.approx(2 * 520)
    assert editor.specimen.read_graph().radii == pytest.approx(10)


def test_project_opened_twice_is_read_only_until_the_first_closes(tmp_path):
    specimen = make_editor(tmp_path, make_ladder_graph()).specimen
    with vt.Project(tmp_path / "project") as second_project:
        assert second_project.specimens[0].read_graph().length == pytest.approx(520)
        with pytest.raises(vt.InputError, match="open in another window"):
            second_project.specimens[0].set_review_status(0, "excluded")
    specimen.set_review_status(0, "approved")
    specimen.project.close()
    with vt.Project(tmp_path / "project") as third_project:
        assert not third_project.read_only_reason
        assert get_tile_states(third_project.specimens[0]) == ["approved"]


def test_edit_on_a_full_disk_loses_only_the_current_action(tmp_path):
    editor = make_editor(tmp_path, make_ladder_graph())
    specimen = editor.specimen
    database = specimen.project.database
    editor.select_by_ray(make_click_ray(40, 100, 65))
    saved_graphs = [specimen.read_graph()]

    def scale_radii_repeatedly():
        for _ in range(1000):
            editor.set_radius(factor=1.01)
            saved_graphs.append(specimen.read_graph())

    database.execute("PRAGMA max_page_count = 1")  # SQLite then fails as on a full disk
    with pytest.raises(vt.InputError, match="disk is full"):
        scale_radii_repeatedly()
    assert is_same_graph(specimen.read_graph(), saved_graphs[-1])
    database.execute("PRAGMA max_page_count = 100000")
    editor.set_radius(factor=1.01)
    assert specimen.read_graph().radii.max() == pytest.approx(5 * 1.01 ** len(saved_graphs))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="spawning 100 processes takes too long")
def test_project_killed_at_random_times_loses_only_the_current_action(tmp_path):
    make_editor(tmp_path, make_ladder_graph()).specimen.project.close()
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / "project"]
    stored_radius = 5
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as writer:
        for trial_index, delay_seconds in enumerate(np.random.default_rng(0).uniform(0, 0.06, 100)):
            print(file=writer.stdin)
            child_pid = int(writer.stdout.readline())
            confirmed_radius = stored_radius
            if trial_index % 4 == 0:  # on a loaded machine, the delay may elapse before the first write
                confirmed_radius = float(writer.stdout.readline())
            time.sleep(delay_seconds)
            os.kill(child_pid, signal.SIGKILL)
            for line in iter(writer.stdout.readline, "killed\n"):
                confirmed_radius = float(line.split("killed")[0])
            with vt.Project(tmp_path / "project") as project:
                graph = project.specimens[0].read_graph()
                assert not project.read_only_reason
            assert count_topology(graph) == LADDER_TOPOLOGY
            (stored_radius,) = set(graph.radii)
            assert stored_radius - confirmed_radius in (0, 1)
    assert stored_radius > 20


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "newer vesseltrace"),
        ("PRAGMA application_id = 7", "not a vesseltrace project"),
        ("CREATE VIEW extra AS SELECT 1", "not a vesseltrace project"),
        ("UPDATE stacks SET json = '{}'", "corrupt"),
        (None, "corrupt"),
    ],
)
def test_project_invalid_database_raises_and_is_not_modified(tmp_path, statement, message):
    make_editor(tmp_path, make_ladder_graph()).specimen.project.close()
    database_path = tmp_path / "project" / "project.sqlite"
    if statement:
        with closing(sqlite3.connect(database_path, isolation_level=None)) as connection:
            connection.execute(statement)
    else:
        database_path.write_text("not a database " * 100)
    original_bytes = database_path.read_bytes()
    with pytest.raises(vt.InputError, match=message):
        vt.Project(tmp_path / "project")
    assert database_path.read_bytes() == original_bytes


def test_project_format_1_opens_with_its_graph_labels_and_history(tmp_path):
    with vt.Project(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "work")) as project:
        (specimen,) = project.specimens
        assert project.settings.trace == vt.TraceSettings(0.3, 2)
        assert get_tile_states(specimen) == ["approved"]
        assert specimen.read_graph().length == pytest.approx(440)
        assert specimen.read_graph().radii.min() == pytest.approx(3)
        assert specimen.read_labels(np.s_[8:9, 10:12, 20:23]).tolist() == [[[1, 2, 3], [0, 1, 2]]]
        assert [specimen.undo(0).title for _ in range(2)] == ["Set radius", "Delete"]
        assert is_same_graph(specimen.read_graph(), make_ladder_graph())


def test_apply_user_edit_crossing_into_a_new_tile_leaves_it_new(specimen):
    vt.extract_tiles(specimen, [0])
    add_vessel(specimen, 0, (5, 20, 140), (5, 20, 170))
    assert specimen.traced_tile_indices == [0]
    swc_path = specimen.project.directory / "a.swc"
    vt.write_swc(make_polyline((5, 20, 20), (5, 280, 280), (5, 280, 20)), swc_path, "um")
    import_swc(specimen, 0, swc_path)
    assert {0, 2, 3} <= set(specimen.traced_tile_indices)


def test_undo_neighbor_with_separate_edits_remains_corrected(specimen):
    vt.extract_tiles(specimen, [1])
    add_vessel(specimen, 0, (5, 20, 140), (5, 20, 170))
    add_vessel(specimen, 1, (5, 60, 200), (5, 60, 230))
    specimen.undo(0)
    assert get_tile_states(specimen) == ["new", "corrected", "new", "new"]
    specimen.undo(1)
    assert get_tile_states(specimen) == ["new", "extracted", "new", "new"]


def test_undo_extraction_of_an_approved_tile_raises(tmp_path):
    specimen = make_editor(tmp_path, make_ladder_graph()).specimen
    specimen.set_review_status(0, "approved")
    with pytest.raises(vt.InputError, match="is approved"):
        specimen.undo(0)
    specimen.set_review_status(0, None)
    assert is_same_graph(specimen.read_graph(), make_ladder_graph())
    assert specimen.undo(0).title == "Extract"
