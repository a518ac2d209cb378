"""A directory of training stacks gives the stated voxel sizes and the correct vessel voxels."""

import numpy as np
import pytest
import tifffile

from vesseltrace.errors import AmbiguousInputError, InputError
from vesseltrace.image.labels import VESSEL
from vesseltrace.project.annotations import open_annotations
from vesseltrace.training.datasets import read_labeled_directory

VESSEL_MASK = np.zeros((8, 40, 40), bool)
VESSEL_MASK[3:6, 10:14] = True


def write_image_and_mask(directory, name, mask=VESSEL_MASK, channel_names=("CD31",)):
    image = np.stack([VESSEL_MASK] * len(channel_names)).astype(np.uint8)
    metadata = {"axes": "CZYX", "Channel": {"Name": list(channel_names)}}
    tifffile.imwrite(directory / f"{name}.ome.tif", image, photometric="minisblack", metadata=metadata)
    tifffile.imwrite(directory / f"{name}.mask.tif", mask.astype(np.uint8), photometric="minisblack")


def test_read_labeled_directory_known_name_without_voxel_size_raises(tmp_path):
    write_image_and_mask(tmp_path, "poon2015_BBB_Leakage")
    with pytest.raises(InputError, match=r"--spacing.*voxel_sizes\.csv"):
        read_labeled_directory(tmp_path)


def test_read_labeled_directory_sheet_gives_each_stack_its_voxel_size(tmp_path):
    write_image_and_mask(tmp_path, "a")
    write_image_and_mask(tmp_path, "b")
    (tmp_path / "Voxel sizes.csv").write_bytes(
        "File;X (µm);Y (µm);Z (µm)\nA;0,5;0,6;2\nb.ome.tif;1;1;5".encode("cp1252")
    )
    assert [annotation.spacing for annotation in read_labeled_directory(tmp_path)] == [(2, 0.6, 0.5), (5, 1, 1)]
    annotations = read_labeled_directory(tmp_path, spacing=(3, 2, 2))
    assert [annotation.spacing for annotation in annotations] == [(3, 2, 2)] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,z,y,x\nc,1,1,1", "row 2: 'c' must name one image"),
        ("file,z,y,x\na,1,,1", "row 2: .*three"),
        ("file,z (mm),y (mm),x (mm)\na,1,1,1", "row of titles"),
    ],
)
def test_read_labeled_directory_invalid_sheet_raises(tmp_path, text, message):
    write_image_and_mask(tmp_path, "a")
    (tmp_path / "voxel_sizes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_labeled_directory(tmp_path)


def test_read_labeled_directory_classifier_masks_select_the_vessels_or_raise_with_filename(tmp_path):
    write_image_and_mask(tmp_path, "a", 2 - VESSEL_MASK)
    assert np.array_equal(read_labeled_directory(tmp_path, spacing=(1, 1, 1))[0].labels[:] == VESSEL, VESSEL_MASK)
    write_image_and_mask(tmp_path, "a", 2 - VESSEL_MASK + VESSEL_MASK[:, ::-1])
    with pytest.raises(AmbiguousInputError, match=r"a\.mask\.tif.*foreground"):
        read_labeled_directory(tmp_path, spacing=(1, 1, 1))
    (annotation,) = read_labeled_directory(tmp_path, spacing=(1, 1, 1), foreground="1")
    assert np.array_equal(annotation.labels[:] == VESSEL, VESSEL_MASK)


def test_open_annotations_channel_index_of_another_stain_raises(tmp_path):
    write_image_and_mask(tmp_path, "a", channel_names=("DAPI", "CD31"))
    write_image_and_mask(tmp_path, "b", channel_names=("CD31", "DAPI"))
    with (
        pytest.raises(AmbiguousInputError, match="by name"),
        open_annotations([tmp_path], ["vessels"], {"vessels": 1}, (1, 1, 1), None),
    ):
        pass
