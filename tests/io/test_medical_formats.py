"""Units, byte order and shear in NIfTI, NRRD, MetaImage and DICOM."""

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import writers
from helpers.writers import PIXELS, SPACING
from scipy import ndimage

import vesseltrace as vt

SIZES_MM = tuple(1000 * size for size in SPACING)


def write_metaimage(path, fields, data=None):
    header = "ObjectType = Image\nNDims = 3\nDimSize = 24 20 7\nElementSpacing = 0.75 0.5 4\nElementType = MET_USHORT\n"
    path.write_bytes(f"{header}{fields}\nElementDataFile = LOCAL\n".encode() + (data or PIXELS[0, 0].tobytes()))


@pytest.mark.parametrize(("unit", "um_per_unit"), [("um", 1), ("mm", 1e3), ("cm", 1e4)])
def test_metaimage_distance_units_are_applied(tmp_path, unit, um_per_unit):
    write_metaimage(tmp_path / "a.mha", f"DistanceUnits = {unit}")
    assert vt.open_stack(tmp_path / "a.mha").spacing == pytest.approx(np.multiply(SPACING, um_per_unit))


@pytest.mark.parametrize(
    ("fields", "data"),
    [
        ("BinaryDataByteOrderMSB = 1", PIXELS[0, 0].astype(">u2").tobytes()),
        ("ElementByteOrderMSB = true", PIXELS[0, 0].astype(">u2").tobytes()),
        ("ElementByteOrderMSB = True\nBinaryDataByteOrderMSB = False", PIXELS[0, 0].tobytes()),
        ("BinaryData = False", " ".join(map(str, PIXELS[0, 0].flat)).encode() + b"\n"),
    ],
    ids=["1", "true", "conflict", "text"],
)
def test_metaimage_encoding_matches_simpleitk(tmp_path, fields, data):
    path = tmp_path / "a.mha"
    write_metaimage(path, fields, data)
    np.testing.assert_array_equal(vt.open_stack(path).data[0], sitk.GetArrayFromImage(sitk.ReadImage(path)))
    np.testing.assert_array_equal(vt.open_stack(path).data[0], PIXELS[0, 0])


def test_nrrd_and_nifti_stated_units_are_applied(tmp_path):
    header = {"space": "RAS", "space directions": np.diag(SPACING[::-1]), "space units": ["microns"] * 3}
    nrrd.write(str(tmp_path / "a.nrrd"), PIXELS[0, 0].T, header)
    image = nibabel.Nifti1Image(PIXELS[0, 0].T, np.diag([*SPACING[::-1], 1]))
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "a.nii")
    assert vt.open_stack(tmp_path / "a.nrrd").spacing == vt.open_stack(tmp_path / "a.nii").spacing == SPACING


def write_unitless_image(path, pixels, voxel_sizes=SPACING):
    if path.suffix == ".nii":
        nibabel.save(nibabel.Nifti1Image(pixels.T, np.diag([*voxel_sizes[::-1], 1])), path)
    else:
        image = sitk.GetImageFromArray(pixels)
        image.SetSpacing(voxel_sizes[::-1])
        sitk.WriteImage(image, path)


@pytest.mark.parametrize("name", ["a.mha", "a.nrrd", "a.nii"])
def test_size_without_unit_is_unknown_and_suggests_um_and_mm(tmp_path, name):
    write_unitless_image(tmp_path / name, PIXELS[0, 0])
    stack = vt.open_stack(tmp_path / name)
    assert stack.spacing is None
    assert stack.spacing_suggestions == (SPACING, SIZES_MM)


@pytest.mark.parametrize("name", ["a.mha", "a.nrrd", "a.nii"])
def test_size_without_unit_is_millimeters_only_for_clinical_ct(tmp_path, name):
    noise = np.random.default_rng(0).normal(size=(3, 40, 40))
    ct_image = (np.where(np.arange(40) < 10, -1000, 40) + 20 * noise).astype(np.int16)
    path = tmp_path / name
    write_unitless_image(path, ct_image)
    assert vt.open_stack(path).spacing == pytest.approx(SIZES_MM)
    write_unitless_image(path, ct_image, (0.3, 0.04, 0.04))  # cm, or a micro-CT's mm
    assert vt.open_stack(path).spacing is None
    for offset in (0, -900):  # a photomultiplier's signed intensities, with zero padding
        write_unitless_image(path, np.pad(offset + 400 * noise, 5).astype(np.int16))
        assert vt.open_stack(path).spacing is None


@pytest.mark.parametrize("name", ["a.mha", "a.nrrd", "a.nii"])
def test_affine_of_oblique_image_matches_simpleitk(tmp_path, name):
    image = sitk.GetImageFromArray(PIXELS[0, 0])
    image.SetSpacing(SPACING[::-1])
    image.SetOrigin((5, -7, 30))
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.3, -0.5, 2).GetMatrix())
    sitk.WriteImage(image, tmp_path / name)
    stack = vt.open_stack(tmp_path / name)
    assert (stack.affine @ (6, 11, 17, 1))[:3] == pytest.approx(image.TransformIndexToPhysicalPoint((17, 11, 6)), 1e-5)
    np.testing.assert_array_equal(stack.data[0], PIXELS[0, 0])


def assert_cylinder_is_parallel_to_z(stack, z_step_um):
    centers = np.array([ndimage.center_of_mass(plane > 500) for plane in np.asarray(stack.data[0])])
    assert np.ptp(centers, axis=0).max() <= 1
    assert stack.spacing == pytest.approx((z_step_um, 500, 750), rel=1e-4)


@pytest.mark.parametrize("tilt_degrees", [-12, 15])
def test_dicom_gantry_tilt_is_removed(tmp_path, tilt_degrees):
    """The cylinder is parallel to the slice normal, so its position differs between the stored slices."""
    sine = np.sin(np.radians(tilt_degrees))
    cosine = np.cos(np.radians(tilt_degrees))
    writers.write_dicom(tmp_path)
    for path in tmp_path.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.ImageOrientationPatient = [1, 0, 0, 0, round(cosine, 6), round(sine, 6)]
        cylinder_row = 9.5 - (dataset.ImagePositionPatient[2] - 3) * sine / SPACING[1]
        rows, columns = np.indices((20, 24))
        dataset.PixelData = (1000 * (np.hypot(rows - cylinder_row, columns - 12) < 2.5)).astype(np.int16).tobytes()
        dataset.save_as(path)
    stack = vt.open_stack(tmp_path)
    assert_cylinder_is_parallel_to_z(stack, 4000 * cosine)
    assert np.isfinite(np.asarray(stack.data)).sum() == PIXELS[0, 0].size


@pytest.mark.parametrize("z_pixdim", [4, np.hypot(4, 1)])
def test_nifti_sheared_sform_is_removed(tmp_path, z_pixdim):
    z, y, x = np.indices((7, 20, 24))
    affine = np.diag([0.75, 0.5, 4, 1])
    affine[1, 2] = 1
    image = nibabel.Nifti1Image((1000 * (np.hypot(y - 16 + 2 * z, x - 12) < 2.5)).astype(np.int16).T, affine)
    image.header.set_zooms((0.75, 0.5, z_pixdim))
    image.header.set_xyzt_units("mm")
    nibabel.save(image, tmp_path / "a.nii")
    assert_cylinder_is_parallel_to_z(vt.open_stack(tmp_path / "a.nii"), 4000)


def test_nrrd_unknown_kinds_are_spatial_axes(tmp_path):
    header = {"kinds": ["???"] * 3, "spacings": [0.5, 0.6, 2], "units": ["um"] * 3}
    nrrd.write(str(tmp_path / "a.nrrd"), np.zeros((5, 4, 3), np.uint8), header)
    stack = vt.open_stack(tmp_path / "a.nrrd")
    assert stack.shape == (3, 4, 5)
    assert stack.spacing == (2, 0.6, 0.5)


def test_dicom_two_series_are_separate_and_missing_slice_raises(tmp_path):
    for series in ("1.2.3", "1.2.4"):
        writers.write_dicom(tmp_path, series)
    assert vt.open_stack(tmp_path, 1).scenes == 2
    assert vt.open_stack(tmp_path / "1.2.4 5.dcm").data.shape == (1, 7, 20, 24)
    (tmp_path / "1.2.4 0.dcm").unlink()
    with pytest.raises(vt.InputError, match="some are missing"):
        vt.open_stack(tmp_path)


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_zero_pixdim_gives_unknown_z_step(tmp_path, image_class):
    header = image_class(PIXELS[0, 0].T, None).header
    header["pixdim"][1:4] = (0.5, 0.5, 0)
    header["vox_offset"] = header.single_vox_offset
    header.set_xyzt_units("mm")
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + PIXELS[0, 0].tobytes())
    assert vt.open_stack(tmp_path / "a.nii").partial_spacing == (None, 500, 500)


def test_nifti_conflicting_voxel_sizes_give_no_spacing(tmp_path):
    image = nibabel.Nifti1Image(PIXELS[0, 0].T, np.diag([0.5, 0.7, 2, 1]))
    image.header.set_zooms((3, 3, 3))
    nibabel.save(image, tmp_path / "a.nii")
    assert vt.open_stack(tmp_path / "a.nii").spacing is None


def test_nrrd_axis_without_direction_is_channel_axis(tmp_path):
    directions = np.vstack([np.diag([1.0, 2, 3]), [np.nan] * 3])
    nrrd.write(str(tmp_path / "a.nrrd"), PIXELS[0].T, {"space dimension": 3, "space directions": directions})
    assert np.array_equal(vt.open_stack(tmp_path / "a.nrrd").data, PIXELS[0])


def write_dicom_at_depths(directory, depths_mm):
    """Write the 7 slices of the test image at these z positions."""
    writers.write_dicom(directory)
    datasets = {path: pydicom.dcmread(path) for path in directory.iterdir()}
    paths = sorted(datasets, key=lambda path: datasets[path].ImagePositionPatient[2])
    for path, depth_mm in zip(paths, depths_mm, strict=True):
        datasets[path].ImagePositionPatient = [0, 0, f"{depth_mm:.2f}"]
        datasets[path].save_as(path)


@pytest.mark.parametrize("z_step_mm", [0.625, 1.25])
@pytest.mark.parametrize("start_mm", [0, -103.37])
def test_dicom_positions_rounded_to_tenth_of_millimeter_give_mean_step(tmp_path, z_step_mm, start_mm):
    write_dicom_at_depths(tmp_path, (start_mm + z_step_mm * np.arange(7)).round(1))
    stack = vt.open_stack(tmp_path)
    assert stack.spacing[0] == pytest.approx(1000 * z_step_mm, abs=100 / 6)
    np.testing.assert_array_equal(stack.data[0], PIXELS[0, 0])


@pytest.mark.parametrize(
    "depths_mm",
    [[0, 1.2, 2.5, 5, 6.2, 7.5, 8.8], [0, 0.05, 0.1, 0.2, 0.25, 0.3, 0.35], [0, 1, 2, 3, 4.25, 5.5, 6.75]],
    ids=["missing slice", "missing slice at a fine step", "step changes"],
)
def test_dicom_uneven_positions_raise(tmp_path, depths_mm):
    write_dicom_at_depths(tmp_path, depths_mm)
    with pytest.raises(vt.InputError, match="unevenly spaced"):
        vt.open_stack(tmp_path)
