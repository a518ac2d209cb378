"""Pixels, metadata and error messages that all image formats have in common."""

from functools import partial

import numpy as np
import pytest
import tifffile
import yaozarrs
from helpers import writers
from helpers.writers import PIXELS, SPACING

import vesseltrace as vt

MICROSCOPE_WRITERS = {
    "a.ome.tif": writers.write_ome_tiff,
    "tiled.ome.tif": partial(writers.write_ome_tiff, compression="lzw", tile=(16, 16), bigtiff=True),
    "strips.ome.tif": partial(writers.write_ome_tiff, compression="zstd", rowsperstrip=3, predictor=True),
    "imagej.tif": partial(writers.write_imagej, byteorder=">"),
    "a.lsm": writers.write_lsm,
    "raw.czi": writers.write_czi,
    "zstd0.czi": partial(writers.write_czi, compression="zstd0:"),
    "zstd1.czi": partial(writers.write_czi, compression="zstd1:PreProcess=HiLoByteUnpack"),
    "a.lif": writers.write_lif,
    "a.ims": writers.write_imaris,
    "new.ome.zarr": writers.write_ome_zarr,
    "old.zarr": partial(writers.write_ome_zarr, version="0.4"),
}
MEDICAL_WRITERS = dict.fromkeys(("a.nii", "a.nii.gz", "a.mha", "a.mhd", "a.nrrd"), writers.write_medical_image)
MEDICAL_WRITERS |= {name: partial(writers.write_medical_image, compress=True) for name in ("z.mha", "z.nrrd")}
MEDICAL_WRITERS["series"] = writers.write_dicom
SINGLE_FILE_WRITERS = {
    name: write
    for name, write in (MICROSCOPE_WRITERS | MEDICAL_WRITERS).items()
    if not name.endswith(("zarr", ".mhd", "series"))
}


@pytest.mark.parametrize("name", MICROSCOPE_WRITERS)
def test_open_stack_microscope_format_gives_pixels_and_metadata(tmp_path, name):
    MICROSCOPE_WRITERS[name](tmp_path / name)
    path = (tmp_path / name).rename(tmp_path / f"Tumör @ 5 µm {name.upper()}")
    stack = vt.open_stack(path, time=1)
    assert stack.times == 2
    assert stack.scenes == 1
    assert stack.spacing == pytest.approx(SPACING)
    assert np.array_equal(stack.data, PIXELS[1])
    assert np.array_equal(stack.channel(2)[2:5, 7:19, 17:], PIXELS[1, 2, 2:5, 7:19, 17:])
    if name.endswith(("ome.tif", "czi", "ims")):
        assert stack.channels == ("CD31", "GFP", "dye")
    if name.endswith("ome.tif"):
        assert stack.colors == ("#ff0000", "#00ff00", "#0000ff")
    if name.endswith("zarr"):
        yaozarrs.validate_zarr_store(str(path.rename(tmp_path / name)))


@pytest.mark.parametrize("name", MEDICAL_WRITERS)
def test_open_stack_medical_format_gives_spacing_only_with_unit(tmp_path, name):
    MEDICAL_WRITERS[name](tmp_path / name)
    stack = vt.open_stack(tmp_path / name)
    has_unit = ".nii" in name or name == "series"  # ITK writes none to MetaImage and NRRD
    assert stack.spacing == (pytest.approx((4000, 500, 750)) if has_unit else None)
    assert np.array_equal(stack.data, PIXELS[0, :1])


@pytest.mark.parametrize("name", SINGLE_FILE_WRITERS)
@pytest.mark.parametrize("retained_fraction", [0, 0.001, 0.3, 0.6, 0.9])
def test_open_stack_truncated_file_raises_with_filename(tmp_path, name, retained_fraction):
    path = tmp_path / name
    SINGLE_FILE_WRITERS[name](path)
    original_pixels = np.asarray(vt.open_stack(path).data)
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    try:
        last_time = vt.open_stack(path).times - 1
        pixels = np.asarray(vt.open_stack(path, time=last_time).data)
    except vt.InputError as error:
        assert name in str(error)
        assert "\n" not in str(error)
    else:  # only redundant headers were lost
        assert np.array_equal(pixels, PIXELS[1] if len(original_pixels) > 1 else original_pixels)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}, {"imagej": True}])
def test_open_stack_truncated_plain_tiff_raises(tmp_path, options):
    with tifffile.TiffWriter(tmp_path / "a.tif", imagej=options.pop("imagej", False)) as tiff:
        for plane in PIXELS[0, 0]:
            tiff.write(plane, contiguous=tiff._imagej, **options)
    stack = vt.open_stack(tmp_path / "a.tif", axes="ZYX")
    assert np.asarray(stack.data).size == PIXELS[0, 0].size
    assert stack.spacing is None
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:4000])
    with pytest.raises(vt.InputError, match="truncated"):
        vt.open_stack(tmp_path / "a.tif")


def test_open_stack_wrong_suffix_detects_format_by_signature(tmp_path):
    writers.write_czi(tmp_path / "a.tif")
    assert np.array_equal(vt.open_stack(tmp_path / "a.tif").data, PIXELS[0])
    for name, message in (
        ("b.czi", "b.czi is .*corrupt"),
        ("b.txt", "b.txt is not an image"),
        ("b.nii", "b.nii is corrupt"),
    ):
        (tmp_path / name).write_text("Mouse 3, day 5")
        with pytest.raises(vt.InputError, match=message):
            vt.open_stack(tmp_path / name)
    with pytest.raises(vt.InputError, match=r"Can't open .*c\.tif"):
        vt.open_stack(tmp_path / "c.tif")


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (72, 72), "resolutionunit": "inch"},
        {"imagej": True, "metadata": {"axes": "ZYX", "spacing": 1, "unit": "pixel"}},
        {"imagej": True, "resolution": (2, 2), "metadata": {"axes": "ZYX", "spacing": 0, "unit": "um"}},
        {
            "ome": True,
            "metadata": {"axes": "ZYX", "PhysicalSizeZ": 1, "PhysicalSizeY": 352.7778, "PhysicalSizeX": 352.7778},
        },
    ],
)
def test_tiff_placeholder_voxel_size_gives_no_spacing(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[0, 0], **options)
    assert vt.open_stack(tmp_path / "a.tif").spacing is None


def test_open_stack_invalid_channel_or_index_lists_valid_values(tmp_path):
    writers.write_ome_tiff(tmp_path / "a.tif")
    stack = vt.open_stack(tmp_path / "a.tif")
    assert stack.find_channel_index(" gfp") == stack.find_channel_index("1") == 1
    for invalid_channel in (None, 3, "CD34", -1):
        with pytest.raises(vt.InputError, match=r"0 \(CD31\), 1 \(GFP\), 2 \(dye\)"):
            stack.channel(invalid_channel)
    for indices in ({"scene": 1}, {"time": 2}, {"time": -1}):
        with pytest.raises(vt.InputError, match="counted from 0"):
            vt.open_stack(tmp_path / "a.tif", **indices)
