"""The training plans, and training from scratch."""

import copy
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from scipy import ndimage

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.networks.model import Model
from vesseltrace.settings import Recipe
from vesseltrace.synthetic.phantoms import PAPER_SPACING, make_packed_phantom
from vesseltrace.training import recipes, trainer
from vesseltrace.training.losses import compute_cross_entropy, compute_soft_dice_loss, compute_weighted_cross_entropy
from vesseltrace.training.paper_plans import BATES_NETWORKS, calibrate_threshold, compute_true_mask
from vesseltrace.training.plans import BUNDLED_PLANS
from vesseltrace.training.recipes import get_plan, serialize_recipe, train_from_scratch
from vesseltrace.training.sampling import Batch, BatchSampler
from vesseltrace.training.trainer import Schedule, train_network

DEEP_LSTM_RECIPE = "u-2d-clstm-deep"


def measure_weight_changes(recipe, stage_name):
    """Return the maximum change of each top-level submodule's weights in three steps of a stage."""
    plan = get_plan(recipe)
    (stage,) = (stage for stage in plan.stages if stage.name == stage_name)
    network = Model.create_untrained(plan.card).network
    initial_network = copy.deepcopy(network)
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(1, 1, 8, 32, 32, generator=generator)
    targets = (torch.rand(network(images).shape, generator=generator) > 0.8).float()
    batch = Batch(images, targets, torch.ones(1, 4))
    train_network(network, lambda _: batch, Schedule(3, 0.1), objective=stage.objective)
    weight_changes = {}
    for (name, trained_weights), initial_weights in zip(
        network.named_parameters(), initial_network.parameters(), strict=True
    ):
        submodule_name = name.partition(".")[0]
        weight_changes[submodule_name] = max(
            weight_changes.get(submodule_name, 0), (trained_weights - initial_weights).abs().max().item()
        )
    return weight_changes


def test_i2i_stages_train_the_submodules_of_the_paper():
    recipe = Recipe("i2i-3d-small")
    fine_to_coarse = measure_weight_changes(recipe, "fine-to-coarse")
    assert fine_to_coarse["decoder"] == 0
    assert fine_to_coarse["fusion"] > 0
    coarse_to_fine = measure_weight_changes(recipe, "coarse-to-fine")
    assert coarse_to_fine["encoder"] == pytest.approx(coarse_to_fine["decoder"] / 100, rel=0.5)
    end_to_end = measure_weight_changes(recipe, "synthetic")
    assert end_to_end["sides"] == 0
    assert end_to_end["fusion"] == 0
    assert end_to_end["encoder"] == pytest.approx(end_to_end["decoder"], rel=0.5)


def test_split_recipe_trains_unet_and_then_lstms():
    recipe = Recipe(DEEP_LSTM_RECIPE, split=True)
    unet_stage = measure_weight_changes(recipe, "planes")
    assert unet_stage["encoder"] > 0
    assert unet_stage["tail"] == 0
    lstm_stage = measure_weight_changes(recipe, "synthetic")
    assert lstm_stage["encoder"] == 0
    assert lstm_stage["decoder"] == 0
    assert lstm_stage["tail"] > 0


@pytest.mark.parametrize(
    ("recipe", "expected_planes"),
    [(Recipe("u-2d"), [2]), (Recipe(DEEP_LSTM_RECIPE, one_way=True), [0, 1, 2])]
    + [(Recipe(name), [0, 1, 2, 3, 4]) for name in BATES_NETWORKS if name != "u-2d"],
)
def test_bates_network_output_depends_on_expected_planes(recipe, expected_planes):
    images = torch.randn(1, 1, 5, 24, 40, requires_grad=True)
    Model.create_untrained(get_plan(recipe).card).network(images)[:, :, 4:6].sum().backward()
    assert images.grad.abs().sum(dim=(0, 1, 3, 4)).nonzero().ravel().tolist() == expected_planes


def test_bates_losses_match_published_equations():
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.01, 0.99, (2, 9, 10, 11))
    targets = (rng.random((2, 9, 10, 11)) < 0.05).astype(float)
    cross_entropy = -(targets * np.log(probabilities) + (1 - targets) * np.log(1 - probabilities))
    dice_loss = 1 - 2 * ((probabilities * targets).sum() + 1) / (probabilities.sum() + targets.sum() + 1)
    proximity = ndimage.gaussian_filter(targets, 1.5, axes=(1, 2, 3), mode="constant", radius=4)
    weighted_cross_entropy = np.average(cross_entropy, weights=(1 - targets.mean()) * proximity + targets.mean())
    arguments = (torch.tensor(probabilities).logit().float(), torch.tensor(targets).float())
    assert compute_cross_entropy(*arguments).item() == pytest.approx(cross_entropy.mean(), rel=1e-4)
    assert compute_soft_dice_loss(*arguments).item() == pytest.approx(dice_loss, rel=1e-4)
    assert compute_weighted_cross_entropy(*arguments).item() == pytest.approx(weighted_cross_entropy, rel=1e-4)


def test_batch_sampler_with_min_vessel_fraction_skips_empty_crops():
    plan = get_plan(Recipe("hed-3d"))
    model = Model.create_untrained(plan.card)

    def compute_min_vessel_fraction(config):
        return BatchSampler(model, 0, config)(0).targets[:, 0].mean(dim=(1, 2, 3)).min()

    sampling = plan.sampling._replace(layouts={(24, 8, 16): 1.0}, shapes=[(16, 64, 64)], pool_size=4)
    assert compute_min_vessel_fraction(sampling) >= 0.0025
    assert compute_min_vessel_fraction(sampling._replace(min_vessel_fraction=0)) < 0.0025


def test_calibrate_threshold_corrects_a_biased_vessel_map():
    model = vt.load_model("unet-convlstm")
    model.network.head.bias.data[:8] -= 3  # the biases of the vessel map
    phantom = make_packed_phantom(np.random.default_rng(1), Grid((12, 160, 160), PAPER_SPACING))

    def count_vessel_voxels():
        return (vt.extract(phantom.image, PAPER_SPACING, model).maps.vessel > 127).sum()

    biased_count = count_vessel_voxels()
    threshold = calibrate_threshold(model, "vessel").card.training["threshold"]
    calibrated_count = count_vessel_voxels()
    assert threshold <= 0.1
    assert biased_count < 0.95 * calibrated_count
    assert calibrated_count == pytest.approx(compute_true_mask(model, phantom).sum(), rel=0.05)


@pytest.mark.parametrize(
    "recipe", [Recipe(DEEP_LSTM_RECIPE, split=True), Recipe("hed-2d"), Recipe("i2i-3d")], ids=lambda recipe: recipe.name
)
def test_train_from_scratch_after_interruption_resumes_to_same_model(recipe, tmp_path, monkeypatch):
    recipe = replace(recipe, steps=20)
    plan = get_plan(recipe)
    sampling = plan.sampling._replace(layouts={(1, 6, 32): 1.0}, shapes=[(8, 64, 64)], pool_size=3)
    small_plan = replace(plan, sampling=sampling, finalize_model=lambda model: model)
    monkeypatch.setattr(recipes, "get_plan", lambda _: small_plan)
    monkeypatch.setattr(recipes, "select_device", lambda: torch.device("cpu"))  # a GPU is not deterministic
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 4)
    expected_model = train_from_scratch([], recipe, tmp_path / "uninterrupted")

    def cancel_after_checkpoint(fraction):
        if fraction > 0.72:  # within the main stage, after its first checkpoint
            raise vt.Cancelled

    directory = tmp_path / "interrupted"
    with pytest.raises(vt.Cancelled):
        train_from_scratch([], recipe, directory, cancel_after_checkpoint)
    resumed_fractions = []
    model = train_from_scratch([], recipe, directory, resumed_fractions.append)
    assert 0.5 < resumed_fractions[0] < 0.85
    assert all(map(torch.equal, model.network.parameters(), expected_model.network.parameters()))

    finished_fractions = []
    reloaded_model = train_from_scratch([], recipe, directory, finished_fractions.append)
    assert not finished_fractions
    assert all(map(torch.equal, reloaded_model.network.parameters(), model.network.parameters()))

    model.save(tmp_path / "new.safetensors")
    image = np.eye(40)[None].repeat(3, axis=0)
    assert vt.extract(image, (5, 1, 1), tmp_path / "new.safetensors").wall.shape == (3, 40, 40)
    with pytest.raises(vt.InputError, match="another run"):
        train_from_scratch([], replace(recipe, seed=1), directory)


def test_train_from_scratch_with_unidentified_checkpoints_raises(tmp_path):
    (tmp_path / "synthetic.checkpoint").touch()
    with pytest.raises(vt.InputError, match="another run"):
        train_from_scratch([], Recipe("u-2d", steps=2), tmp_path)


def test_serialize_recipe_includes_every_field():
    recipe = Recipe(DEEP_LSTM_RECIPE, steps=7, batch=2, seed=3, target="mask", loss="dice", split=True)
    assert serialize_recipe(recipe) == asdict(recipe)


UNNORMALIZED_WEIGHTS = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="The recipe normalizes its channels; the bundled weights do not."
)


@pytest.mark.parametrize("name", ["unet-convlstm", pytest.param("i2i-3d", marks=UNNORMALIZED_WEIGHTS)])
def test_bundled_model_has_the_network_of_its_recipe(name):
    card = vt.load_model(name).card
    expected_card = BUNDLED_PLANS[name].card
    assert card.architecture == expected_card.architecture
    assert card.options == expected_card.options


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "vgg"}, "no recipe"),
        ({"name": "i2i-3d", "loss": "dice"}, "these alone"),
        ({"name": "u-2d", "split": True}, "no ConvLSTM"),
        ({"name": "u-2d", "loss": "hinge"}, "loss must be one of"),
    ],
)
def test_get_plan_with_invalid_settings_raises(settings, message):
    with pytest.raises(vt.InputError, match=message):
        get_plan(Recipe(**settings))
