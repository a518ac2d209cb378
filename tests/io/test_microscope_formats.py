"""Imaris, Leica, Olympus and ND2 files with known geometry."""

import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import npe2
import numpy as np
import pytest
from helpers import writers
from helpers.writers import PIXELS, SPACING

import vesseltrace as vt
from vesseltrace.io.format_detection import find_member_paths, read_file


def test_imaris_extents_give_stage_position(tmp_path):
    path = tmp_path / "a.ims"
    writers.write_imaris(path)
    assert vt.open_stack(path).stage == (0, -5, 10)
    with h5py.File(path, "r+") as file:
        file["DataSetInfo/Image"].attrs["Unit"] = np.frombuffer(b"mm", "S1")
    assert vt.open_stack(path).stage == (0, -5000, 10000)


@pytest.mark.parametrize(
    ("stage_z", "origin", "expected_um"),
    [(1e-3, 0, -1000), (1e-3, 2e-5, -1020), (1e-3, 1.01e-3, -1010)],
    ids=["stage", "galvo on the stage", "range of the stage"],
)
def test_lif_scan_range_gives_first_plane_depth(tmp_path, stage_z, origin, expected_um):
    tile_scan_xml = f'<Attachment Name="TileScanInfo"><Tile PosX="2e-4" PosY="1e-4" PosZ="{stage_z}"/></Attachment>'
    writers.write_lif(tmp_path / "a.lif", tile_scan_xml, origin)
    # The planes run toward lower z, so the sign is reversed.
    assert vt.open_stack(tmp_path / "a.lif").stage == pytest.approx((expected_um, 100, 200))


@pytest.mark.parametrize("storage", ["lof", "tif"])
def test_xlef_project_gives_pixels_and_members(tmp_path, storage):
    path = tmp_path / "a.xlef"
    writers.write_xlef(path, storage)
    stack = vt.open_stack(path, time=1)
    assert stack.spacing == pytest.approx(SPACING)
    np.testing.assert_array_equal(stack.data, PIXELS[1])
    assert find_member_paths([path]) == {file for file in tmp_path.rglob("*.*") if file != path}
    assert vt.open_stack(tmp_path).scenes == 1
    next(tmp_path.glob(f"*.{storage}")).unlink()
    with pytest.raises(vt.InputError, match=rf"a\.xlef needs its data file, .*\.{storage}"):
        vt.open_stack(path)


def test_standalone_lof_opens_and_truncated_lof_raises(tmp_path):
    writers.write_xlef(tmp_path / "a.xlef", "lof")
    path = tmp_path / "Series 1.lof"
    np.testing.assert_array_equal(vt.open_stack(path).data, PIXELS[0])
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(vt.InputError, match=r"Series 1\.lof"):
        vt.open_stack(path)


def test_oif_file_gives_pixels_size_and_channel_names(tmp_path):
    path = tmp_path / "mouse [3].oif"
    writers.write_oif(path)
    stack = vt.open_stack(path, time=1)
    assert stack.times == 2
    assert stack.spacing == pytest.approx(SPACING)
    assert stack.channels == ("FITC", "CH2", "CH3")
    np.testing.assert_array_equal(stack.data, PIXELS[1])
    assert vt.open_stack(tmp_path).scenes == 1


@pytest.mark.parametrize("pattern", ["s_C002Z003T001.tif", "s_C*Z007*.tif", "s_C003*.tif"])
def test_oif_missing_planes_raise(tmp_path, pattern):
    path = tmp_path / "a.oif"
    writers.write_oif(path)
    for plane_path in (tmp_path / "a.oif.files").glob(pattern):
        plane_path.unlink()
    with pytest.raises(vt.InputError, match=r"a\.oif is truncated"):
        vt.open_stack(path)


def test_oir_without_oirfile_raises_with_required_python_version(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "oirfile", None)
    (tmp_path / "a.oir").write_bytes(b"OLYMPUSRAWFORMAT" + bytes(100))
    with pytest.raises(vt.InputError, match=r"a\.oir .* Python 3\.12"):
        vt.open_stack(tmp_path / "a.oir")


def test_oir_axes_and_continuation_files_are_mapped(tmp_path, monkeypatch):
    class FakeOirFile(SimpleNamespace):
        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    pixels = PIXELS.swapaxes(1, 2)
    oir_file = FakeOirFile(
        sizes=dict(zip("TZCYX", pixels.shape, strict=True)),
        dims=tuple("TZCYX"),
        shape=pixels.shape,
        dtype=pixels.dtype,
        nbytes=pixels.nbytes,
        is_linescan=False,
        companion_files=[],
        xml_metadata={2: ['<a xmlns="b"><axis enable="true"><axis>ZSTACK</axis><maxSize>9</maxSize></axis></a>']},
        coords={"C": np.array(["CH1", "CH2", "CH3"])},
        coord_scales=dict(zip("ZYX", SPACING, strict=True)),
        coord_units=dict.fromkeys("ZYX", "micrometer"),
        asarray=lambda out: pixels,
    )
    monkeypatch.setitem(sys.modules, "oirfile", SimpleNamespace(OirFile=lambda *_, **__: oir_file))
    for name in ("a.oir", "a_00001"):
        (tmp_path / name).write_bytes(b"OLYMPUSRAWFORMAT" + bytes(100))
    stack = vt.open_stack(tmp_path, time=1)
    assert stack.scenes == 1
    assert stack.spacing == SPACING
    assert stack.channels == ("CH1", "CH2", "CH3")
    np.testing.assert_array_equal(stack.data, PIXELS[1])
    monkeypatch.setattr("vesseltrace.io.formats.oir.MIN_CONTINUED_FILE_BYTES", 100)
    with pytest.raises(vt.InputError, match="continuation file, a_00001"):
        vt.open_stack(tmp_path / "a.oir")


@pytest.mark.parametrize("z_step", [4, -4])
def test_nd2_positions_give_pixels_and_stage(tmp_path, monkeypatch, z_step):
    pixels = PIXELS.swapaxes(1, 2)  # position, z, channel, y, x

    def get_frame_metadata(index):
        position_index, plane_index = divmod(index, pixels.shape[1])
        stage = SimpleNamespace(x=500.0 * position_index, y=30.0, z=100.0 + 8 * position_index + z_step * plane_index)
        return SimpleNamespace(channels=[SimpleNamespace(position=SimpleNamespace(stagePositionUm=stage))])

    volume = SimpleNamespace(
        axesCalibration=SPACING[::-1], axesCalibrated=(True,) * 3, pixelToStageTransformationMatrix=(-1, 0, 0, 0, 1, 0)
    )
    channels = [SimpleNamespace(volume=volume, channel=SimpleNamespace(name=name, color=(0, 255, 0))) for name in "abc"]
    nd2_file = SimpleNamespace(
        is_legacy=False,
        sizes=dict(zip("PZCYX", pixels.shape, strict=True)),
        shape=pixels.shape,
        dtype=pixels.dtype,
        metadata=SimpleNamespace(channels=channels),
        read_frame=lambda index: pixels[divmod(index, pixels.shape[1])],
        frame_metadata=get_frame_metadata,
        close=lambda: None,
    )
    monkeypatch.setattr("vesseltrace.io.formats.nd2.ND2File", lambda *_, **__: nd2_file)
    path = tmp_path / "a.nd2"
    path.write_bytes(b"\xda\xce\xbe\x0a" + b"ND2 CHUNK MAP SIGNATURE".ljust(40))
    stack = read_file(path)[1]
    assert stack.spacing == SPACING
    assert stack.channels == ("a", "b", "c")
    assert stack.stage == (108 * np.sign(z_step), 30, -500)
    np.testing.assert_array_equal(stack.data, PIXELS[1])


@pytest.mark.parametrize("name", ["TileConfiguration.txt", "TileConfiguration.registered.txt", "a.OIB", "a.xlef"])
def test_napari_manifest_patterns_match_file_name(name):
    manager = npe2.PluginManager()
    manager.register(npe2.PluginManifest.from_file(Path(__file__).parents[2] / "napari.yaml"))
    assert [reader.command for reader in manager.iter_compatible_readers(name)] == ["vesseltrace.reader"]
