import pytest
from helpers.shapes import SHARED, requires_shared_data

import vesseltrace as vt
from vesseltrace.errors import AmbiguousInputError
from vesseltrace.io import swc

ROWS = ["1 3 0 0 0 1 -1", "2 3 3 4 0 1 1", "3 3 3 4 2.5 1 2"]
INDEXED_ROWS = [f"{index} {row}" for index, row in enumerate(ROWS)]


def write_lines(directory, lines, encoding="utf-8"):
    (directory / "a.swc").write_text("\n".join(lines), encoding)
    return directory / "a.swc"


@pytest.mark.parametrize(
    ("units", "encoding", "length_um"),
    [
        ("microns", "ascii", 7.5),
        ("µm", "utf-16", 7.5),
        ("µm", "utf-8", 7.5),
        ("mm", "ascii", 7500),
        ("pixels", "ascii", 15),
    ],
)
def test_read_swc_snt_header_gives_units(tmp_path, units, encoding, length_um):
    path = write_lines(tmp_path, [f"# All positions and radii in {units}", *ROWS], encoding)
    assert vt.read_swc(path, spacing=(2, 2, 2)).length == pytest.approx(length_um)


@pytest.mark.parametrize(
    "lines",
    [
        INDEXED_ROWS,
        [f"{index} {row}" for index, row in enumerate(ROWS, 1)],
        [",id,type,x,y,z,radius,parent", *(row.replace(" ", ",") for row in INDEXED_ROWS)],
        ["id x y z radius type parent", "1 0 0 0 1 3 -1", "2 3 4 0 1 3 1", "3 3 4 2.5 1 3 2"],
        [f"{row} -1 0 1" for row in ROWS],
    ],
)
def test_read_swc_other_column_layout_gives_same_graph(tmp_path, lines):
    graph = vt.read_swc(write_lines(tmp_path, lines), "um")
    assert graph.positions.tolist() == [[0, 0, 0], [0, 4, 3], [2.5, 4, 3]]
    assert graph.edges.tolist() == [[0, 1], [1, 2]]
    assert graph.radii.tolist() == [1, 1, 1]


def test_read_swc_8_bit_comment_keeps_nodes(tmp_path):
    path = write_lines(tmp_path, ["# Gefäße in µm", *ROWS], "cp1252")
    assert vt.read_swc(path, "um").length == 7.5


def test_read_swc_no_units_raises_ambiguous_input_error(tmp_path):
    with pytest.raises(AmbiguousInputError) as exc_info:
        vt.read_swc(write_lines(tmp_path, ROWS))
    assert exc_info.value.parameter == "units"
    assert exc_info.value.suggestions == ("voxel", "um")


def test_read_swc_file_over_limit_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(swc.reading, "MAX_FILE_BYTES", 10)
    with pytest.raises(vt.InputError, match="the limit for an SWC file"):
        vt.read_swc(write_lines(tmp_path, ROWS), "um")


def test_format_swc_header_field_with_line_break_remains_one_comment(tmp_path):
    text = swc.format_swc(vt.Graph(), "um", None, {"vessel_channel": "CD31 @1\n9 3 0 0 0 1 -1"})
    assert "@" not in text
    assert not len(vt.read_swc(write_lines(tmp_path, [text])))


@requires_shared_data
def test_read_swc_real_snt_file_needs_no_units():
    path = SHARED / "swc" / "snt_diadem.swc"
    assert vt.read_swc(path).length == vt.read_swc(path, "um").length > 0
