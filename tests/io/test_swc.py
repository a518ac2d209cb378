import re

import morphio
import numpy as np
import osteoid
import pytest
from helpers.shapes import SHARED, SPACING, count_topology, make_ladder_graph, make_random_graph, requires_shared_data

import vesseltrace as vt

VALID_SWC = "1 3 0 0 0 1.5 -1\n2 3 3 4 0 1.5 1\n3 3 3 4 2.5 1 2\n"


def read_swc_text(tmp_path, text):
    (tmp_path / "a.swc").write_bytes(text.encode())
    return vt.read_swc(tmp_path / "a.swc", "um")


@pytest.mark.parametrize("seed", range(15))
def test_write_swc_independent_readers_measure_same_length(tmp_path, seed):
    graph = make_random_graph(seed) if seed else make_ladder_graph()
    path = tmp_path / "a.swc"
    vt.write_swc(graph.with_edges(graph.edges), path, "um")
    sections = morphio.Morphology(path, warning_handler=morphio.WarningHandlerCollector()).iter()
    length_um = sum(np.linalg.norm(np.diff(section.points, axis=0), axis=1).sum() for section in sections)
    assert length_um == pytest.approx(graph.length, rel=1e-4)
    assert osteoid.Skeleton.from_swc(path.read_text()).cable_length() == pytest.approx(graph.length, rel=1e-4)


@pytest.mark.parametrize("units", ["voxel", "um"])
@pytest.mark.parametrize("seed", range(15))
def test_swc_round_trip_preserves_loops_length_and_radii(tmp_path, seed, units):
    graph = make_random_graph(seed)
    vt.write_swc(graph, tmp_path / "a.swc", units, SPACING)
    restored_graph = vt.read_swc(tmp_path / "a.swc")
    assert count_topology(restored_graph) == count_topology(graph)
    assert restored_graph.length == pytest.approx(graph.length, rel=1e-5)
    assert np.sort(restored_graph.radii) == pytest.approx(np.sort(graph.radii), abs=1e-3)


def test_write_swc_voxel_units_match_neutube_convention(tmp_path):
    vt.write_swc(vt.Graph([[10, 4, 1], [15, 4, 1]], [2, 0], [[0, 1]]), tmp_path / "a.swc", spacing=(5, 0.5, 0.5))
    rows = [line for line in (tmp_path / "a.swc").read_text().splitlines() if not line.startswith("#")]
    assert rows == ["1 3 2.0000 8.0000 2.0000 4.0000 -1", "2 3 2.0000 8.0000 3.0000 0.0010 1"]


def test_swc_missing_spacing_or_units_raises(tmp_path):
    with pytest.raises(vt.InputError, match="voxel size is unknown"):
        vt.write_swc(make_ladder_graph(), tmp_path / "a.swc")
    (tmp_path / "a.swc").write_text(VALID_SWC)
    with pytest.raises(vt.InputError, match="voxels or µm"):
        vt.read_swc(tmp_path / "a.swc")


def test_swc_round_trip_empty_graph_remains_empty(tmp_path):
    vt.write_swc(vt.Graph(), tmp_path / "a.swc", "um")
    assert len(vt.read_swc(tmp_path / "a.swc")) == 0


@pytest.mark.parametrize(
    "text",
    [
        VALID_SWC,
        "\ufeff" + VALID_SWC.replace("\n", "\r\n"),
        VALID_SWC.replace("\n", "\r"),
        VALID_SWC.replace(" ", "\t").replace("\n", " 7 7\n\n"),
        "id,type,x,y,z,r,parent\n" + VALID_SWC.replace(" ", ",") + ",,,,,,\n",
        VALID_SWC.replace(" ", ";").replace(".", ","),
        re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', VALID_SWC.replace(" ", ",")),
        "".join(reversed(VALID_SWC.splitlines(True))),
    ],
)
def test_read_swc_other_delimiters_and_row_order_give_same_graph(tmp_path, text):
    graph = read_swc_text(tmp_path, text)
    assert graph.length == 7.5
    assert sorted(graph.radii) == [1, 1.5, 1.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_SWC + "4 3 1 1 1 1 9\n", "line 4: the parent 9 is missing"),
        (VALID_SWC + "2 3 1 1 1 1 1\n", "line 4: id 2 is already on line 2"),
        (VALID_SWC.replace("-1", "3"), r"line \d: node \d is its own ancestor"),
        (VALID_SWC + "4 3 1 1", "line 4: expected seven numbers"),
        (VALID_SWC + "4 3 nan 1 1 1 1", "line 4: expected seven numbers"),
        ("", "no SWC nodes"),
    ],
)
def test_read_swc_invalid_row_raises_with_line_number(tmp_path, text, message):
    with pytest.raises(vt.InputError, match=message):
        read_swc_text(tmp_path, text)


@requires_shared_data
def test_read_swc_real_files_give_sum_of_edge_lengths():
    paths = sorted((SHARED / "swc").glob("*.swc"))
    assert len(paths) == 6
    for path in paths:
        rows = {row[0]: row for row in np.loadtxt(path)}
        length_um = sum(np.linalg.norm(row[2:5] - rows[row[6]][2:5]) for row in rows.values() if row[6] in rows)
        assert vt.read_swc(path, "um").length == pytest.approx(length_um, rel=1e-6), path.name
