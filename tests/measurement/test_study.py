"""Study sheets in several file formats, and the matching of their rows to stacks."""

import pandas as pd
import pytest

from vesseltrace import InputError
from vesseltrace.measurement.study import read_study_design

SOURCES = {
    "m1": ("/data/day3/m1", 0),
    "m1 (2)": ("/data/day7/m1", 0),
    "Mäus 2.5": ("/data/Mäus 2.5", 0),
    "m3 scene 0": ("/data/m3", 0),
    "m3 scene 1": ("/data/m3", 0),
    "m4": ("/data/more/m4", 0),
    "m5 time 0": ("/data/m5", 0),
    "m5 time 1": ("/data/m5", 1),
}
PLAIN_CSV = "file,animal,group,day\nday3/m1.czi,1,control,3\nMäus 2.5,2,anti-VEGF,7.5\nm4.tif,3,control,3\n"


def read_csv_text(tmp_path, text):
    (tmp_path / "sheet.csv").write_bytes(text.encode())
    return read_study_design(tmp_path / "sheet.csv", SOURCES)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV,
        "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
        PLAIN_CSV.replace("\n", "\r"),
        "sep=;\n" + PLAIN_CSV.replace(",", ";").replace("7.5", "7,5"),
        PLAIN_CSV.replace(",", "\t").replace("\n", "\n\t\t\t\n\n"),
        PLAIN_CSV.replace(",", " , "),
        PLAIN_CSV.replace(",1,", ",1.0,").replace("7.5", "7.5E+00"),
        'My study\nDay,Notes,GROUP,File,Animal\nday 3,,control,C:\\scans\\Day3\\M1.CZI,1\n"7,5","a, b",anti-VEGF,'
        "Ma\u0308us 2.5.ome.tif,2\nD3,,Control,m4,3",
    ],
)
def test_read_study_design_csv_dialects_give_same_table(tmp_path, text):
    expected_table = {"m1": ["control", "1", 3], "Mäus 2.5": ["anti-VEGF", "2", 7.5], "m4": ["control", "3", 3]}
    assert read_csv_text(tmp_path, text).T.to_dict("list") == expected_table


def test_read_study_design_workbook_matches_csv(tmp_path):
    expected_table = read_csv_text(tmp_path, PLAIN_CSV)
    pd.read_csv(tmp_path / "sheet.csv").to_excel(tmp_path / "sheet.xlsx", index=False, startrow=2, startcol=1)
    assert read_study_design(tmp_path / "sheet.xlsx", SOURCES).equals(expected_table)


def test_read_study_design_file_name_selects_all_scenes(tmp_path):
    assert list(read_csv_text(tmp_path, "file,animal,group,day\nm3.lif,1,a,1").index) == ["m3 scene 0", "m3 scene 1"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("m1.czi,1,a,1", r"row 5: 'm1.czi' could be m1 or m1 \(2\)"),
        ("m1,1,a,1", "could be"),
        ("m5.czi,1,a,1", "could be m5 time 0 or m5 time 1"),
        ("day7/m4.tif,1,a,1", "has no 'day7/m4.tif', but one in"),
        ("day7/more/m4.tif,1,a,1", "but one in"),
        ("m9,1,a,1", "has no 'm9'"),
        ("Mäus 2,1,a,1", "has no 'Mäus 2'"),
        ("m4,3,control,4", "another animal, group or day"),
        ("m3,1,a,monday", "must be a number"),
        ("m3,,a,1", "animal is empty"),
    ],
)
def test_read_study_design_unmatched_or_invalid_row_raises(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read_csv_text(tmp_path, PLAIN_CSV + row)


def test_read_study_design_without_header_row_raises(tmp_path):
    with pytest.raises(InputError, match="row of titles"):
        read_csv_text(tmp_path, "m4,3,control,3")


@pytest.mark.parametrize(
    ("column", "first_name", "second_name", "expected_count"),
    [
        ("group", "anti-VEGF", "Anti VEGF", 1),
        ("group", "anti_VEGF", "antiVEGF", 1),
        ("group", "drug 10 mg", "drug 10mg", 1),
        ("group", "Cre-", "Cre", 2),
        ("group", "Cre- drug", "Cre drug", 2),
        ("group", "dose 1 10", "dose 11 0", 2),
        ("animal", "M-01", "m1", 1),
        ("animal", "Mouse #1", "mouse_1", 1),
        ("animal", "1-11", "11-1", 2),
    ],
)
def test_read_study_design_spelling_variants_are_merged(tmp_path, column, first_name, second_name, expected_count):
    table = pd.DataFrame({"file": ["m4", "day3/m1"], "animal": "a", "group": "control", "day": 3})
    table[column] = [first_name, second_name]
    assert read_csv_text(tmp_path, table.to_csv(index=False))[column].nunique() == expected_count


def test_read_study_design_total_in_group_column_is_ignored(tmp_path):
    assert len(read_csv_text(tmp_path, PLAIN_CSV + "3,,Total,\n")) == 3
