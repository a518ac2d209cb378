"""A randomly mutated file either opens or raises an `InputError`."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest
from helpers import writers
from helpers.shapes import SPACING, make_ladder_graph, write_mosaic

import vesseltrace as vt
from vesseltrace.measurement.study import read_study_design
from vesseltrace.networks.model import Card, Model

MUTATION_COUNT = 60
INVALID_TOKENS = [
    b"",
    b"0",
    b"-1",
    b"nan",
    b"inf",
    b"1e30",
    b"1e-30",
    b"99999999999999999999",
    b"1,5",
    b"\xff",
    b"\x00",
    b'"',
]


def mutate_bytes(data, rng):
    """Replace tokens, overwrite bytes, or delete or duplicate short ranges."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        mutation_selector = rng.random()
        tokens = list(re.finditer(rb"[\d.]+|[A-Za-z_]{3,}", bytes(data)))
        if mutation_selector < 0.5 and tokens:
            start, stop = rng.choice(tokens).span()
            replacement = rng.choice(INVALID_TOKENS)
            if rng.random() < 0.5:
                replacement = replacement.ljust(stop - start)[: stop - start]
            data[start:stop] = replacement
        elif mutation_selector < 0.9:
            byte_value = rng.choice([0, 1, 127, 128, 255])
            # Bias the index toward the start and end of the file, where headers are stored.
            index = round(rng.choice([1, -1]) * (len(data) - 1) * rng.random() ** 3)
            data[index] = byte_value
        else:
            start = rng.randrange(len(data))
            data[start : start + 20] = data[start : start + 20] * rng.choice([0, 2]) or b" "
    return bytes(data)


def assert_image_is_readable(path):
    stack = vt.open_stack(path, register=False)
    assert all(0 < size < np.inf for size in stack.spacing or ())
    assert stack.channel(0)[:2, :30, :30].ndim == 3


def write_configured_mosaic(path):
    write_mosaic(path.parent, np.zeros((1, 2, 50, 50), np.uint8), 30, 20)


WRITERS_AND_READERS = {
    "a.swc": (lambda path: vt.write_swc(make_ladder_graph(), path, spacing=SPACING), vt.read_swc),
    "a.csv": (
        lambda path: path.write_text("file,animal,group,day\na.tif,m1,treated,3\nb.tif,m2,control,4\n"),
        lambda path: read_study_design(path, {"a": ("a", 0), "b": ("b", 0)}),
    ),
    "a.safetensors": (
        lambda path: Model.create_untrained(Card(name="a", options={"widths": [1], "units": []})).save(path),
        vt.load_model,
    ),
    "TileConfiguration.txt": (write_configured_mosaic, assert_image_is_readable),
    **{
        f"a.{suffix}": (getattr(writers, f"write_{suffix}"), assert_image_is_readable)
        for suffix in ("czi", "lif", "lsm")
    },
    **{
        f"a.{suffix}": (writers.write_medical_image, assert_image_is_readable)
        for suffix in ("mha", "mhd", "nrrd", "nii")
    },
    "a.ome.tif": (writers.write_ome_tiff, assert_image_is_readable),
    "imagej.tif": (writers.write_imagej, assert_image_is_readable),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS_AND_READERS)
def test_reader_mutated_file_succeeds_or_raises_input_error(tmp_path, name):
    write_file, read_file = WRITERS_AND_READERS[name]
    path = tmp_path / name
    write_file(path)
    read_file(path)
    data = path.read_bytes()
    for seed in range(MUTATION_COUNT):
        path.write_bytes(mutate_bytes(data, random.Random(seed)))
        with suppress(vt.InputError):
            read_file(path)


def test_nrrd_header_with_too_few_axes_raises(tmp_path):
    path = tmp_path / "a.nrrd"
    writers.write_medical_image(path)
    path.write_bytes(path.read_bytes().replace(b"domain domain domain", b"domain domain"))
    with pytest.raises(vt.InputError, match="describes 2 axes, and has 3"):
        vt.open_stack(path)
