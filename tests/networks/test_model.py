"""Saving and loading models."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

import vesseltrace as vt
from vesseltrace.networks.card import MAX_CARD_FORMAT, Card
from vesseltrace.networks.catalog import list_bundled_models
from vesseltrace.networks.model import Model


@pytest.fixture
def model():
    return Model.create_untrained(Card(name="custom", options={"widths": [8, 8], "units": [4]}))


def write_empty_file(model, path):
    path.touch()


def write_truncated_model(model, path):
    model.save(path)
    path.write_bytes(path.read_bytes()[:-9])


def write_pickle(model, path):
    torch.save(model.network, path)


def write_weights_without_card(model, path):
    save_file({"weight": torch.ones(3)}, path)


def write_nan_weights(model, path):
    model.network.head.bias.data[0] = torch.nan
    model.save(path)


def write_newer_format(model, path):
    model.with_metadata(format=MAX_CARD_FORMAT + 1).save(path)


def test_load_model_after_save_restores_card_and_output(tmp_path, model):
    model.save(tmp_path / "m.safetensors")
    loaded_model = vt.load_model(tmp_path / "m.safetensors")
    images = torch.rand(1, 1, 3, 16, 16)
    assert loaded_model.card == model.card
    assert torch.equal(loaded_model.network(images), model.network(images))


def test_bundled_model_files_are_under_10_mb():
    assert [path.stat().st_size < 10e6 for path in list_bundled_models().values()] == [True, True]


def test_unet_convlstm_output_depends_on_planes_above_and_below(model):
    images = torch.rand(1, 1, 5, 16, 16, requires_grad=True)
    model.network(images)[:, :, 4:6].sum().backward()
    assert (images.grad.abs().sum(dim=(0, 1, 3, 4)) > 0).all()


@pytest.mark.parametrize(
    "write_file",
    [
        write_empty_file,
        write_truncated_model,
        write_pickle,
        write_weights_without_card,
        write_nan_weights,
        write_newer_format,
    ],
)
def test_load_model_invalid_file_raises_with_its_name(tmp_path, model, write_file):
    path = tmp_path / "m.safetensors"
    write_file(model, path)
    with pytest.raises(vt.InputError, match=r"m\.safetensors (is corrupt|was made by a newer)"):
        vt.load_model(path)


def test_load_model_unknown_name_lists_bundled_models():
    with pytest.raises(vt.InputError, match="one of: unet-convlstm"):
        vt.load_model("unet")


@pytest.mark.parametrize("name", list_bundled_models())
def test_load_model_does_not_import_torch_compiler(name):
    code = f"import sys, vesseltrace; vesseltrace.load_model({name!r}); sys.exit('torch._dynamo' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
