"""Multi-file OME-TIFF, Micro-Manager, ThorImage, LaVision, LSM and ImageJ files."""

import json
import re
import struct

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import vesseltrace as vt
from vesseltrace.errors import AmbiguousInputError
from vesseltrace.io.format_detection import read_file
from vesseltrace.io.formats import lsm
from vesseltrace.io.open import open_scenes
from vesseltrace.registration.tile_layout import TileGrid

PIXELS = np.random.default_rng(0).integers(0, 4000, (2, 2, 3, 10, 12)).astype(np.uint16)  # scene, C, Z, Y, X
SPACING = (2, 0.5, 0.5)


def format_ome(uuid, content):
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{uuid}">{content}</OME>'


def write_ome_set(directory, metadata_name, cycle_count=1):
    names = {
        (cycle, c, z): f"run_Cycle{cycle + 1:05}_Ch{c + 1}_{z + 1:06}.ome.tif"
        for cycle, c, z in np.ndindex(cycle_count, 2, 3)
    }
    tiff_data_xml = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID>'
        "</TiffData>"
        for (_, c, z), name in names.items()
    )
    image_xml = (
        '<Image><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="12" SizeY="10" SizeZ="3" SizeC="2" SizeT="1"'
        f' PhysicalSizeX="0.5" PhysicalSizeY="0.5" PhysicalSizeZ="2">{tiff_data_xml}</Pixels></Image>'
    )
    (directory / metadata_name).write_text(format_ome(metadata_name, image_xml))
    for index, name in names.items():
        content = image_xml if name == metadata_name else f'<BinaryOnly MetadataFile="{metadata_name}"/>'
        tifffile.imwrite(directory / name, PIXELS[index], description=format_ome(name, content), metadata=None)
    return [directory / name for name in names.values()]


def assert_scenes(path, expected_pixels, spacing=SPACING):
    stacks = open_scenes(path)
    assert np.array_equal([stack.data for stack in stacks], expected_pixels)
    assert all(stack.spacing == pytest.approx(spacing) for stack in stacks)
    return stacks


@pytest.mark.parametrize("metadata_name", ["run.companion.ome", "run_Cycle00001_Ch1_000001.ome.tif"])
@pytest.mark.parametrize("cycle_count", [1, 2])
def test_ome_set_any_entry_point_gives_each_cycle_once(tmp_path, metadata_name, cycle_count):
    member_paths = write_ome_set(tmp_path, metadata_name, cycle_count)
    for path in (tmp_path, tmp_path / metadata_name, member_paths[1], member_paths[-1]):
        assert_scenes(path, PIXELS[:cycle_count])


@pytest.mark.parametrize("missing_name", ["run.companion.ome", "run_Cycle00001_Ch2_000003.ome.tif"])
def test_ome_set_missing_file_raises_with_filename(tmp_path, missing_name):
    member_paths = write_ome_set(tmp_path, "run.companion.ome")
    (tmp_path / missing_name).unlink()
    for path in (tmp_path, member_paths[0]):
        with pytest.raises(vt.InputError, match=missing_name):
            open_scenes(path)


def test_ome_member_unlisted_by_companion_raises(tmp_path):
    write_ome_set(tmp_path, "run.companion.ome")
    description = format_ome("other", '<BinaryOnly MetadataFile="run.companion.ome"/>')
    tifffile.imwrite(tmp_path / "other.ome.tif", PIXELS[1, 0, 0], description=description, metadata=None)
    with pytest.raises(vt.InputError, match="doesn't list it"):
        open_scenes(tmp_path / "other.ome.tif")


def write_mmstack(path, position_index):
    """Write one position in the layout of Micro-Manager's image stack files: each page's pixels follow its 13 tags."""
    summary = {"MicroManagerVersion": "2.0.0", "Prefix": "run", "Frames": 1, "Slices": 3, "Channels": 2, "Positions": 2}
    summary_bytes = json.dumps(summary | {"ChNames": ["DAPI", "CD31"], "z-step_um": 2}).encode()
    file_bytes = bytearray(40) + summary_bytes
    index_map = []
    first_offset = len(file_bytes)
    for z, channel in np.ndindex(3, 2):
        plane_metadata = {
            "PixelSizeUm": 0.5,
            "XPositionUm": 900 * position_index,
            "YPositionUm": 7,
            "ZPositionUm": 30 + 2 * z,
        }
        pixels = PIXELS[position_index, channel, z].tobytes()
        text = json.dumps(plane_metadata).encode() + b"\0"
        index_map += [channel, z, 0, position_index, len(file_bytes)]
        pixel_offset = len(file_bytes) + 162
        tag_values = {
            256: 12,
            257: 10,
            258: 16,
            259: 1,
            262: 1,
            273: pixel_offset,
            274: 1,
            277: 1,
            278: 10,
            279: len(pixels),
        }
        tags = [(code, 4, 1, value) for code, value in (tag_values | {284: 1, 296: 3}).items()]
        tags.append((51123, 2, len(text), pixel_offset + len(pixels)))
        next_offset = 0 if (z, channel) == (2, 1) else pixel_offset + len(pixels) + len(text)
        file_bytes += struct.pack("<H", 13) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        file_bytes += struct.pack("<I", next_offset) + pixels + text
    offsets = (first_offset, 54773648, len(file_bytes), 483765892, 0, 99384722, 0, 2355492, len(summary_bytes))
    file_bytes[:40] = b"II*\0" + struct.pack("<9I", *offsets)
    path.write_bytes(file_bytes + struct.pack("<32I", 3453623, 6, *index_map))


def test_micro_manager_file_per_position_gives_each_position_once(tmp_path):
    for index in range(2):
        write_mmstack(tmp_path / f"run_MMStack_Pos{index}.ome.tif", index)
    for path in (tmp_path, tmp_path / "run_MMStack_Pos1.ome.tif"):
        assert assert_scenes(path, PIXELS)[0].channels == ("DAPI", "CD31")
    assert [stack.stage for stack in read_file(path)] == [(30, 7, 0), (30, 7, 900)]


def write_micro_manager_planes(directory, pattern, scene):
    """Write separate image files, and the unclosed metadata.txt of an aborted acquisition."""
    directory.mkdir()
    summary = {"ChNames": ["DAPI", "CD31"], "z-step_um": 2}
    (directory / "metadata.txt").write_text(f'{{\n"Summary": {json.dumps(summary)},\n"FrameKey-0-0-0": {{')
    for time, channel, z in np.ndindex(2, 2, 3):
        plane = {"PixelSizeUm": 0.5, "XPositionUm": 900 * scene, "YPositionUm": 7, "ZPositionUm": 30 + 2 * z}
        name = pattern.format(scene=scene, time=time, channel=channel, name=summary["ChNames"][channel], z=z)
        pixels = PIXELS[scene, channel, z] + time
        tifffile.imwrite(directory / name, pixels, imagej=True, metadata={"Info": json.dumps(plane)})


@pytest.mark.parametrize(
    "pattern",
    ["img_{time:09}_{name}_{z:03}.tif", "img_channel{channel:03}_position{scene:03}_time{time:09}_z{z:03}.tif"],
)
def test_micro_manager_separate_files_give_stack_per_position(tmp_path, pattern):
    for scene in range(2):
        write_micro_manager_planes(tmp_path / f"Pos{scene}", pattern, scene)
    stacks = assert_scenes(tmp_path, PIXELS)
    assert [(stack.name, stack.channels, stack.times) for stack in stacks] == [
        (name, ("DAPI", "CD31"), 2) for name in ("Pos0", "Pos1")
    ]
    first_file, second_file, *_ = sorted((tmp_path / "Pos1").glob("*.tif"))
    assert np.array_equal(vt.open_stack(second_file, time=1).data.compute(), PIXELS[1] + 1)
    assert read_file(second_file)[0].stage == (30, 7, 900)
    second_file.unlink()
    with pytest.raises(vt.InputError, match="lacks some of the planes"):
        open_scenes(first_file)


@pytest.mark.parametrize("resolution", [20000, 2], ids=["per cm", "per um"])
def test_imagej_unit_um_with_resolution_unit_cm_gives_micrometers(tmp_path, resolution):
    options = {"resolution": (resolution, resolution), "resolutionunit": "CENTIMETER", "metadata": None}
    description = "ImageJ=1.49h\nimages=3\nslices=3\nunit=um\nspacing=2\n"
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[0, 0], photometric="minisblack", description=description, **options)
    assert_scenes(tmp_path / "a.tif", PIXELS[:1, :1])


@pytest.mark.parametrize(("unit", "suggestions"), [("micron", ((1, 0.5, 0.5),)), ("pixel", ())])
def test_imagej_omitted_z_step_is_suggested_but_not_applied(tmp_path, unit, suggestions):
    metadata = {"axes": "ZYX", "unit": unit}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[0, 0], imagej=True, resolution=(2, 2), metadata=metadata)
    stack = vt.open_stack(tmp_path / "a.tif")
    assert stack.spacing is None
    assert stack.spacing_suggestions == suggestions
    assert ("ImageJ omits" in stack.spacing_ambiguity) == bool(suggestions)


def test_imagej_plane_sequence_gets_no_suggested_z_step(tmp_path):
    for z, plane in enumerate(PIXELS[0, 0]):
        tifffile.imwrite(tmp_path / f"a{z:04}.tif", plane, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    stack = vt.open_stack(tmp_path)
    assert stack.shape[0] == 3
    assert stack.partial_spacing == (None, 0.5, 0.5)
    assert stack.spacing_suggestions == ()


def test_ome_renamed_file_without_own_uuid_keeps_voxel_size(tmp_path):
    description = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image><Pixels DimensionOrder="XYZCT"'
        ' Type="uint16" SizeX="12" SizeY="10" SizeZ="3" SizeC="1" SizeT="1" PhysicalSizeX="0.5" PhysicalSizeY="0.5"'
        ' PhysicalSizeZ="2"><TiffData IFD="0" PlaneCount="3"><UUID FileName="old.ome.tif">urn:uuid:1</UUID></TiffData>'
        "</Pixels></Image></OME>"
    )
    path = tmp_path / "new.ome.tif"
    tifffile.imwrite(path, PIXELS[0, 0], photometric="minisblack", description=description, metadata=None)
    assert_scenes(path, PIXELS[:1, :1])


def test_lsm_positions_keep_z(tmp_path):
    metadata = {"Positions": np.array([[1e-6, 2e-6, 3e-6], [4e-6, 5e-6, 23e-6]])}
    stacks = lsm.build_lsm_stacks(tmp_path / "a.lsm", PIXELS, "MCZYX", metadata)
    assert np.allclose([stack.stage for stack in stacks], [(3, 2, 1), (23, 5, 4)])


def test_thorimage_experiment_gives_channels_tiles_and_spacing(tmp_path):
    for tile, channel, z in np.ndindex(PIXELS.shape[:3]):
        name = f"Chan{'AB'[channel]}_001_{tile + 1:03}_{z + 1:03}_001.tif"
        tifffile.imwrite(tmp_path / name, PIXELS[tile, channel, z], compression="zlib")
    tifffile.imwrite(tmp_path / "ChanA_Preview.tif", PIXELS[0, 0, 0])
    (tmp_path / "Experiment.xml").write_text(
        '<ThorImageExperiment><ZStage steps="3" stepSizeUM="-2"/><Camera pixelSizeUM="6.5"/><LSM pixelSizeUM="0.5"/>'
        "</ThorImageExperiment>"
    )
    for path in (tmp_path, tmp_path / "ChanB_001_002_002_001.tif"):
        assert assert_scenes(path, PIXELS)[0].channels == ("ChanA", "ChanB")
    (tmp_path / "ChanB_001_002_003_001.tif").unlink()
    with pytest.raises(vt.InputError, match="lacks some of the planes"):
        open_scenes(tmp_path)


def write_lavision(directory, image, attributes=""):
    """Write 2 rows and 3 columns of 80 × 100 tiles at a pitch of 60 and 70 pixels, with OME-XML in the first file."""
    description = format_ome(
        "first",
        '<Image><Pixels DimensionOrder="XYZCT" Type="float" SizeX="100" SizeY="80" SizeZ="1" SizeC="1" SizeT="1"'
        f' PhysicalSizeX="0.5" PhysicalSizeY="0.5" PhysicalSizeZ="2"><TiffData/></Pixels>{attributes}</Image>',
    )
    for row, column, z in np.ndindex(2, 3, 2):
        name = f"12-00-00_a_UltraII[{row:02} x {column:02}]_C00_xyz-Table Z{z:04}.ome.tif"
        plane = image[z, 60 * row :, 70 * column :][:80, :100]
        tifffile.imwrite(directory / name, plane, description=None if row + column + z else description, metadata=None)


def test_lavision_tiles_no_stated_overlap_are_joined_by_content(tmp_path):
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((2, 140, 240), np.float32), 1.5)
    write_lavision(tmp_path, image)
    assert_scenes(tmp_path, image[None, None])


@pytest.mark.parametrize(
    "attributes",
    [
        '<PropArray><xyz-Table_X_Overlap Value="15"/><xyz-Table_Y_Overlap Value="10"/></PropArray>',
        '<TileConfiguration TileConfiguration="2\na[00 x 00].ome.tif;;(-5, 8)\na[01 x 02].ome.tif;;(65, -22)\n"/>',
    ],
)
def test_lavision_tiles_blank_use_stated_overlap(tmp_path, attributes):
    image = np.ones((2, 140, 240), np.float32)
    write_lavision(tmp_path, image, f"<CustomAttributes>{attributes}</CustomAttributes>")
    assert_scenes(tmp_path, image[None, None])


def test_lavision_tiles_unknown_overlap_raise_ambiguous_input_error(tmp_path):
    image = np.zeros((2, 140, 240), np.float32)
    image[:, 20:24, 10:40] = 1  # in no overlap
    write_lavision(tmp_path, image)
    with pytest.raises(AmbiguousInputError, match="2 × 3 tiles") as exc_info:
        open_scenes(tmp_path)
    assert exc_info.value.parameter == "grid"
    assert open_scenes(tmp_path, TileGrid(2, 3, 25))[0].shape == (2, 140, 250)


def test_prairie_frame_positions_override_nominal_z_step(tmp_path):
    write_ome_set(tmp_path, "run_Cycle00001_Ch1_000001.ome.tif")
    frames = "".join(
        '<Frame><PVStateShard><PVStateValue key="positionCurrent"><SubindexedValues index="ZAxis">'
        f'<SubindexedValue subindex="0" value="900"/><SubindexedValue subindex="1" value="{-5 * z}"/>'
        "</SubindexedValues></PVStateValue></PVStateShard></Frame>"
        for z in range(3)
    )
    (tmp_path / "run.xml").write_text(f"<PVScan><Sequence>{frames}</Sequence></PVScan>")
    assert_scenes(tmp_path, PIXELS[:1], (5, 0.5, 0.5))


@pytest.mark.parametrize(("depths", "z_step"), [([9, 6, 3], 3), ([0, 1, 5], None), ([4, 4, 4], None)])
def test_ome_plane_positions_give_missing_z_step_if_even(tmp_path, depths, z_step):
    metadata = {"axes": "ZYX", "Plane": {"PositionZ": depths, "PositionZUnit": ["µm"] * 3}}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS[0, 0], photometric="minisblack", metadata=metadata)
    assert vt.open_stack(tmp_path / "a.ome.tif").partial_spacing[0] == z_step


def test_ome_set_repeated_uuids_reads_members_by_name(tmp_path):
    write_ome_set(tmp_path, "run.companion.ome")
    companion_path = tmp_path / "run.companion.ome"
    companion_path.write_text(re.sub(r">urn:uuid:[^<]*<", ">urn:uuid:0<", companion_path.read_text()))
    assert_scenes(companion_path, PIXELS[:1])


def test_ome_time_points_recorded_at_one_depth_are_unambiguous(tmp_path):
    metadata = {"axes": "TYX", "PhysicalSizeZ": 2, "Plane": {"PositionZ": [7] * 3, "DeltaT": [0, 1, 2]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS[0, 0], photometric="minisblack", metadata=metadata)
    assert vt.open_stack(tmp_path / "a.ome.tif").times == 3
