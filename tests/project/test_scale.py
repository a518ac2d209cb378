"""Concurrent, interrupted, distributed and batch extraction."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import yaozarrs
from distributed import Client, LocalCluster
from helpers.shapes import is_same_graph, make_ladder_graph, render_image, write_stack

import vesseltrace as vt
from vesseltrace.project.batch import BatchExtraction
from vesseltrace.project.cluster import connect_cluster
from vesseltrace.project.extraction import ExtractionBackend, load_tile_maps
from vesseltrace.utils.parallel import map_ordered
from vesseltrace.utils.progress import ignore_progress

MASK_EXTRACTION_SCRIPT = """
import sys
import vesseltrace as vt
with vt.Project(sys.argv[1]) as project:
    project.configure(model=None)
    vt.extract_tiles(project.add(sys.argv[2])[0])
print("torch" in sys.modules)
"""


def create_specimen(project_directory, image_path):
    project = vt.Project(project_directory)
    project.configure(roles={"vessels": 0})
    return project.add(image_path)[0]


def test_map_ordered_concurrent_items_finish_in_order():
    started_items = []
    finished_items = []
    barrier = threading.Barrier(2, timeout=10)

    def process_item(item, progress, wait_for_predecessor):
        started_items.append(item)
        barrier.wait()
        if item % 2 == 0:
            time.sleep(0.02)
        wait_for_predecessor()
        if item == 4:
            raise vt.InputError("four")
        finished_items.append(item)

    with pytest.raises(vt.InputError, match="four"):
        map_ordered(process_item, range(6), 2, ignore_progress)
    assert finished_items == [0, 1, 2, 3]
    assert len(started_items) == 6


def test_extract_tiles_sequential_resumed_and_distributed_runs_give_the_same_graph(tmp_path, tiles):
    sequential_specimen = create_specimen(tmp_path / "sequential", tiles)
    vt.extract_tiles(sequential_specimen, workers=ExtractionBackend(concurrent_tile_count=1))
    resumed_specimen = create_specimen(tmp_path / "resumed", tiles)

    def cancel_after_first_tile(_):
        if resumed_specimen.traced_tile_indices:
            raise vt.Cancelled

    with pytest.raises(vt.Cancelled):
        vt.extract_tiles(resumed_specimen, progress=cancel_after_first_tile)
    assert 0 < len(resumed_specimen.traced_tile_indices) < 4
    vt.extract_tiles(resumed_specimen)
    assert is_same_graph(resumed_specimen.result(), sequential_specimen.result())

    distributed_specimen = create_specimen(tmp_path / "distributed", tiles)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, memory_limit=0) as cluster, Client(cluster, set_as_default=False) as client:
        killed_nannies = []

        def kill_first_busy_worker(_):
            if killed_nannies:
                return
            busy_addresses = [address for address, tasks in client.processing().items() if tasks]
            if busy_addresses:
                nannies = cluster.workers.values()
                killed_nannies.extend(nanny for nanny in nannies if nanny.worker_address == busy_addresses[0])
                killed_nannies[0].process.process._process.kill()

        with connect_cluster(cluster.scheduler_address) as backend:
            vt.extract_tiles(distributed_specimen, progress=kill_first_busy_worker, workers=backend)
    assert killed_nannies
    assert is_same_graph(distributed_specimen.result(), sequential_specimen.result())


def test_extract_tiles_interrupted_between_maps_and_graph_resumes_to_the_same_graph(tmp_path, tiles, monkeypatch):
    uninterrupted_specimen = create_specimen(tmp_path / "uninterrupted", tiles)
    resumed_specimen = create_specimen(tmp_path / "resumed", tiles)
    with monkeypatch.context() as patch:
        patch.setattr("vesseltrace.project.extraction._merge_tile", lambda *_, **__: None)
        vt.extract_tiles(resumed_specimen, [0])
    for specimen in (uninterrupted_specimen, resumed_specimen):
        vt.extract_tiles(specimen, [0])
    assert is_same_graph(resumed_specimen.result(), uninterrupted_specimen.result())


def test_extract_tiles_mask_does_not_import_torch(tmp_path):
    mask = np.zeros((9, 32, 32), np.uint8)
    mask[3:6, 12:20] = 255
    mask_path = write_stack(tmp_path / "mask.tif", mask)
    command = [sys.executable, "-c", MASK_EXTRACTION_SCRIPT, tmp_path / "project", mask_path]
    assert subprocess.check_output(command, text=True).strip() == "False"


def test_batch_extraction_keep_maps_writes_valid_ome_zarr(tmp_path, tiles):
    specimen = create_specimen(tmp_path / "project", tiles)
    for _ in range(2):
        outcomes = BatchExtraction(specimen.project, keep_maps=True).run([tiles])
        assert [outcome for outcome in outcomes if not isinstance(outcome, str)] == []
    maps_path = tmp_path / "project/tumour maps.ome.zarr"
    yaozarrs.validate_zarr_store(maps_path)
    maps = vt.open_stack(maps_path)
    assert maps.channels == ("vessel", "centerline", "wall")
    assert maps.spacing == specimen.spacing
    assert maps.dtype == np.uint8
    core = specimen.get_tile_core(3)
    expected_map = load_tile_maps(specimen, 3).resample_map("centerline", specimen.grid.crop(core))[:]
    assert np.array_equal(maps.read(1, core), (255 * expected_map).round())


def test_batch_extraction_corrupt_file_stops_only_its_stack(tmp_path, tiles):
    study_directory = tmp_path / "study"
    write_stack(study_directory / "a.tif", render_image(make_ladder_graph()))
    (study_directory / "b.tif").write_bytes(b"II*\0 and no more")
    (tiles.rename(study_directory / "c") / "tile 2.tif").write_bytes(b"")
    for plane_index in range(3):
        write_stack(study_directory / f"d/z{plane_index}.tif", np.zeros((1, 9, 9), np.uint8))
    (study_directory / "d/z2.tif").write_bytes(b"")
    with vt.Project(tmp_path / "out") as project:
        *errors, result_line = map(str, BatchExtraction(project).run([study_directory]))
    for filename in ("b.tif", "tile 2.tif", "z2.tif"):
        assert sum(filename in error for error in errors) == 1
    assert "a.swc" in result_line
    assert [specimen.name for specimen in project.specimens] == ["a"]
