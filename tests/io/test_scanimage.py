"""ScanImage's page layouts. Each page is filled with 1000 * time + 10 * z + channel; flyback pages with -1."""

import json

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import vesseltrace as vt
from vesseltrace.io.formats.scanimage import Layout
from vesseltrace.io.open import open_scenes

TWO_CHANNELS = {"hChannels.channelSave": "[1;3]"}


def build_page_values(volume_count=1, slice_count=5, frame_count=1, flyback_count=0):
    page_values = []
    for volume in range(volume_count):
        for z, frame, channel in np.ndindex(slice_count, frame_count, 2):
            page_values.append(1000 * (volume * frame_count + frame) + 10 * z + channel)
        page_values += [-1] * 2 * flyback_count
    return page_values


def write_scanimage(path, header, page_values, prefix="SI.", **options):
    text = "\n".join(f"{prefix}{name} = {value}" for name, value in header.items())
    options = ({"software": text} if prefix == "SI." else {"description": text}) | options
    with tifffile.TiffWriter(path, bigtiff=prefix == "SI.") as tiff:
        for value in page_values:
            tiff.write(np.full((6, 8), value, np.int16), metadata=None, **options)
    return path


def assert_layout(path, time_count, slice_count):
    (stack,) = open_scenes(path)
    assert stack.times == time_count
    assert len(stack.channels) == 2
    assert stack.shape == (slice_count, 6, 8)
    for time, channel in np.ndindex(time_count, 2):
        page_values = stack.tiles[0].read(time, channel, stack.tiles[0].region)[:, 0, 0]
        assert page_values.tolist() == [1000 * time + 10 * z + channel for z in range(slice_count)]
    return stack


@pytest.mark.parametrize(("frames_per_slice", "average_factor"), [(1, 1), (10, 10), (6, 2), (3, 1)])
def test_slow_stack_any_average_factor_has_all_slices(tmp_path, frames_per_slice, average_factor):
    header = TWO_CHANNELS | {
        "hStackManager.numSlices": 99,
        "hStackManager.actualNumSlices": 7,
        "hStackManager.framesPerSlice": frames_per_slice,
        "hScan2D.logAverageFactor": average_factor,
        "hFastZ.numDiscardFlybackFrames": 2,
    }
    frame_count = frames_per_slice // average_factor
    assert_layout(write_scanimage(tmp_path / "a.tif", header, build_page_values(1, 7, frame_count)), frame_count, 7)


@pytest.mark.parametrize(
    ("fast_header", "flyback_count"),
    [
        ({"hFastZ.enable": "true", "hFastZ.numDiscardFlybackFrames": 2}, 2),
        ({"hFastZ.enable": "true", "hFastZ.numDiscardFlybackFrames": 2, "hFastZ.discardFlybackFrames": "false"}, 0),
        (
            {
                "hStackManager.stackMode": "'fast'",
                "hStackManager.framesPerSlice": 100,
                "hStackManager.numFramesPerVolume": 5,
                "hStackManager.numFramesPerVolumeWithFlyback": 8,
            },
            3,
        ),
    ],
)
def test_fast_stack_aborted_omits_flyback_and_partial_volume(tmp_path, fast_header, flyback_count):
    header = TWO_CHANNELS | {"hStackManager.numSlices": 5} | fast_header
    page_values = build_page_values(4, 5, 1, flyback_count)[: -2 * flyback_count - 3]
    assert_layout(write_scanimage(tmp_path / "a.tif", header, page_values), 3, 5)


def test_slow_stack_aborted_has_complete_slices(tmp_path):
    header = TWO_CHANNELS | {"hStackManager.numSlices": 50, "hStackManager.framesPerSlice": 2}
    assert_layout(write_scanimage(tmp_path / "a.tif", header, build_page_values(1, 5, 2)[:-2]), 2, 4)


def test_disabled_stack_is_time_series(tmp_path):
    header = {"hStackManager.enable": "false", "hStackManager.numSlices": 5, "hStackManager.stackZStepSize": 2}
    assert_layout(write_scanimage(tmp_path / "a.tif", TWO_CHANNELS | header, build_page_values(10, 1)), 10, 1)


@pytest.mark.parametrize(
    ("prefix", "header"),
    [
        (
            "state.",
            {"acq.savingChannel1": 1, "acq.savingChannel3": 1, "acq.numberOfZSlices": 5, "acq.zStepSize": -2}
            | {"acq.numberOfFrames": 4, "acq.numAvgFramesSave": 4},
        ),
        (
            "scanimage.SI4.",
            {"channelsSave": "[1;3]", "stackNumSlices": 5, "stackZStepSize": 2}
            | {"acqNumFrames": "0004", "acqNumAveragedFrames": 4},
        ),
        ("scanimage.SI.", TWO_CHANNELS | {"hStackManager.numSlices": 5, "hStackManager.stackZStepSize": 2}),
    ],
)
def test_header_before_2016_gives_layout_and_z_step(tmp_path, prefix, header):
    stack = assert_layout(write_scanimage(tmp_path / "a.tif", header, build_page_values(), prefix), 1, 5)
    assert stack.partial_spacing == (2, None, None)
    assert stack.channels == ("Ch1", "Ch3")


def test_json_header_gives_layout(tmp_path):
    header = {"SI": {"hChannels": {"channelSave": [1, 2]}, "hStackManager": {"numSlices": 5}}}
    assert_layout(write_scanimage(tmp_path / "a.tif", {}, build_page_values(), software=json.dumps(header)), 1, 5)


def test_field_of_view_and_depths_give_spacing(tmp_path):
    header = TWO_CHANNELS | {
        "hChannels.channelName": "{'Channel 1' 'Green' 'CD31'}",
        "hStackManager.numSlices": 5,
        "hStackManager.stackZStepSize": 1,
        "hStackManager.zs": "[0 -3 -6 -9 -12]",
        "hRoiManager.imagingFovUm": "[-2 -6;2 -6;2 6;-2 6]",
    }
    stack = assert_layout(write_scanimage(tmp_path / "a.tif", header, build_page_values()), 1, 5)
    assert stack.spacing == (3, 2, 0.5)
    assert stack.channels == ("Ch1", "CD31")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"hStackManager.zs": "[0 1 2 10 20]"}, "not evenly spaced"),
        ({"hStackManager.framesPerSlice": 3, "hScan2D.logAverageFactor": 2}, "mix slices"),
        ({"hRoiManager.mroiEnable": "true"}, "2 scan fields"),
    ],
)
def test_open_stack_unsupported_geometry_raises(tmp_path, header, message):
    rois = json.dumps({"RoiGroups": {"imagingRoiGroup": {"rois": [{"name": "a"}, {"name": "b"}]}}})
    header = TWO_CHANNELS | {"hStackManager.numSlices": 5} | header
    write_scanimage(tmp_path / "a.tif", header, build_page_values(), extratags=[(315, "s", 0, rois, True)])
    with pytest.raises(vt.InputError, match=message):
        vt.open_stack(tmp_path / "a.tif")


@pytest.mark.parametrize("missing_index", range(3))
@pytest.mark.parametrize("frames_per_file", [3, 6])
def test_split_acquisition_is_one_stack_unless_a_file_is_missing(tmp_path, missing_index, frames_per_file):
    header = TWO_CHANNELS | {"hStackManager.numSlices": 8, "hScan2D.logFramesPerFile": frames_per_file}
    header |= {"hStackManager.framesPerSlice": 2, "hScan2D.logAverageFactor": 2}
    page_values = build_page_values(1, 8)
    file_paths = [
        write_scanimage(tmp_path / f"a_00001_{index + 1:05}.tif", header, page_values[6 * index :][:6])
        for index in range(3)
    ]
    assert_layout(tmp_path, 1, 8)
    assert_layout(file_paths[missing_index], 1, 8)
    file_paths.pop(missing_index).unlink()
    with pytest.raises(vt.InputError, match=f"a_00001_{missing_index + 1:05}.tif is missing"):
        vt.open_stack(file_paths[0])


def test_open_stack_truncated_file_raises(tmp_path):
    path = write_scanimage(tmp_path / "a.tif", TWO_CHANNELS | {"hStackManager.numSlices": 5}, build_page_values())
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(vt.InputError, match="truncated"):
        vt.open_stack(path)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 6), st.integers(1, 3), st.integers(0, 3), st.integers(0, 80))
def test_frame_indices_any_layout_select_stored_frames_of_their_slice(
    slice_count, frames_per_slice, flyback_count, frame_count
):
    stored_depths = ([z for z in range(slice_count) for _ in range(frames_per_slice)] + [-1] * flyback_count) * 80
    indices = Layout(slice_count, frames_per_slice, flyback_count).get_frame_indices(frame_count)
    assert (np.array(stored_depths[:frame_count])[indices] == np.arange(indices.shape[1])).all()
    assert len(np.unique(indices)) == indices.size
