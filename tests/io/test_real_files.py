"""Files from real instruments, compared with their documented metadata and with other readers."""

import shutil

import liffile
import nd2
import numpy as np
import pytest
import SimpleITK as sitk
from helpers.shapes import SHARED, requires_shared_data
from pylibCZIrw import czi

import vesseltrace as vt

FORMATS_DIRECTORY = SHARED / "formats"


@requires_shared_data
@pytest.mark.parametrize(
    ("name", "shape", "time_count", "tile_count", "spacing"),
    [
        ("tiles_z.czi", (2, 2, 512, 510), 1, 4, (4, 0.8303, 0.8303)),
        ("CD_s_1_t_3_c_2_z_5.czi", (2, 5, 170, 240), 3, 1, (0.32, 0.0906, 0.0906)),
        ("tiles.czi", (2, 1, 512, 510), 1, 4, None),
        ("mosaic_test.czi", (1, 1, 624, 1756), 1, 2, (1, 1.0833, 1.0833)),
        ("RGB-multichannel.czi", (21, 1, 81, 147), 1, 1, None),
        ("PR2729_frameOrderCombinedScanTypes.lif", (2, 3, 97, 97), 2, 4, (6.228, 3.968, 3.968)),
        ("xz-example.lif", (2, 128, 1, 128), 20, 1, None),
        ("cluster.nd2", (2, 10, 31, 38), 3, 1, (0.5, 0.1678, 0.1678)),
        ("xyzc_16bit__spots.tif", (2, 17, 88, 89), 1, 1, (0.4, 0.0941, 0.0941)),
        ("multi-channel-z-series.ome.tif", (3, 5, 167, 439), 1, 1, None),
    ],
)
def test_open_stack_real_file_gives_documented_metadata(tmp_path, name, shape, time_count, tile_count, spacing):
    stack = vt.open_stack(FORMATS_DIRECTORY / name, register=False)
    assert stack.data.shape == shape
    assert stack.times == time_count
    assert len(stack.tiles) == tile_count
    assert stack.spacing == (spacing and pytest.approx(spacing, rel=1e-3))
    truncated_path = shutil.copyfile(FORMATS_DIRECTORY / name, tmp_path / name)
    truncated_path.write_bytes(truncated_path.read_bytes()[: truncated_path.stat().st_size // 2])
    with pytest.raises(vt.InputError, match=name):
        vt.open_stack(truncated_path)


@requires_shared_data
def test_czi_real_time_series_matches_pylibczirw():
    path = FORMATS_DIRECTORY / "CD_s_1_t_3_c_2_z_5.czi"
    with czi.open_czi(str(path)) as reader:
        expected_pixels = reader.read(plane={"T": 2, "C": 1, "Z": 3})[..., 0]
    assert np.array_equal(vt.open_stack(path, time=2).data[1, 3], expected_pixels)


@requires_shared_data
def test_czi_real_rgb_file_matches_pylibczirw():
    path = FORMATS_DIRECTORY / "RGB-multichannel.czi"
    with czi.open_czi(str(path)) as reader:
        expected_pixels = reader.read(plane={"C": 2})[..., ::-1].swapaxes(0, 1)
    assert np.array_equal(vt.open_stack(path).data[6:9, 0].T, expected_pixels)


@requires_shared_data
def test_czi_real_mosaic_matches_pylibczirw_outside_overlap():
    path = FORMATS_DIRECTORY / "mosaic_test.czi"
    with czi.open_czi(str(path)) as reader:
        expected_pixels = reader.read()[..., 0]
    is_equal = np.asarray(vt.open_stack(path, register=False).data[0, 0]) == expected_pixels
    assert is_equal[:, :832].all()
    assert is_equal[:, 924:].all()


@requires_shared_data
def test_nd2_real_file_matches_nd2_library():
    path = FORMATS_DIRECTORY / "cluster.nd2"
    assert np.array_equal(vt.open_stack(path, time=2).data, nd2.imread(path)[2].swapaxes(0, 1))


@requires_shared_data
def test_lif_real_tile_scan_matches_liffile():
    path = FORMATS_DIRECTORY / "PR2729_frameOrderCombinedScanTypes.lif"
    expected_pixels = liffile.imread(path)[1, 1, :, 1, -30:, :30]
    assert np.array_equal(vt.open_stack(path, time=1).data[1, :, -30:, :30], expected_pixels)


@requires_shared_data
def test_lif_real_xz_scan_matches_liffile():
    path = FORMATS_DIRECTORY / "xz-example.lif"
    assert np.array_equal(vt.open_stack(path, 1).data, liffile.imread(path, 1).transpose(1, 2, 0, 3))


@requires_shared_data
def test_open_stack_real_angiograms_match_simpleitk():
    for path in (SHARED / "angiography").iterdir():
        assert np.array_equal(vt.open_stack(path).data[0], sitk.GetArrayFromImage(sitk.ReadImage(path)))


@requires_shared_data
def test_oib_real_file_matches_oiffile():
    import oiffile

    path = FORMATS_DIRECTORY / "oiffile_test.oib"
    stack = vt.open_stack(path)
    assert stack.partial_spacing == (None, 0.177, 0.177)
    assert stack.channels == ("CH1", "Alexa Fluor 546", "TD1")
    np.testing.assert_array_equal(stack.data[:, 0], oiffile.imread(path))


@requires_shared_data
def test_oir_real_file_matches_oirfile():
    oirfile = pytest.importorskip("oirfile")
    path = FORMATS_DIRECTORY / "neubias_xy_12bit__plant.oir"
    stack = vt.open_stack(path)
    assert stack.partial_spacing == (None, pytest.approx(2.4859, rel=1e-4), pytest.approx(2.4859, rel=1e-4))
    with oirfile.OirFile(path) as file:
        np.testing.assert_array_equal(stack.data[0, 0], file.asarray())


@requires_shared_data
@pytest.mark.parametrize(
    ("name", "spacing"),
    [
        ("masks/minivess_68.mask.nii.gz", None),
        ("angiography/rabbit_aorta_mr.mha", None),
        ("angiography/thoracic_ct.nii.gz", (1500, 1500, 1500)),
        ("angiography/head_tof_mr.nii.gz", (650, 520.83, 520.83)),
    ],
)
def test_open_stack_real_medical_file_gives_only_unambiguous_spacing(name, spacing):
    assert vt.open_stack(SHARED / name).spacing == (spacing and pytest.approx(spacing, rel=1e-4))
