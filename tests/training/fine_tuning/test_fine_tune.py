"""Fine-tuning through `vt.fine_tune`."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers.shapes import SPACING
from scipy import ndimage

import vesseltrace as vt
from vesseltrace.image.labels import BACKGROUND, VESSEL
from vesseltrace.metrics.centerlines import score_centerlines
from vesseltrace.networks.catalog import list_bundled_models
from vesseltrace.synthetic.phantoms import make_standard_phantom
from vesseltrace.synthetic.strokes import simulate_strokes
from vesseltrace.training.fine_tuning import budget, dataset, loop

MODEL_NAME = "unet-convlstm"


@pytest.fixture(scope="module")
def phantom():
    return make_standard_phantom(105, (18, 256, 256))


@pytest.fixture(scope="module")
def labels(phantom):
    return simulate_strokes(phantom, (4, 7), np.random.default_rng(0))


@pytest.fixture
def small_crops(monkeypatch):
    """Train on crops of half the default width, which makes a step cheaper."""
    monkeypatch.setattr(dataset, "CROP_WIDTH", 64)
    sampling = loop.REHEARSAL_SAMPLING._replace(layouts={(1, 8, 64): 1.0}, shapes=[(10, 96, 96)])
    monkeypatch.setattr(loop, "REHEARSAL_SAMPLING", sampling)


def run_fine_tuning(image, labels, step_count, model=MODEL_NAME, channels=(), **options):
    settings = vt.TuneSettings(steps=step_count, channels=channels)
    return vt.fine_tune(model, [vt.Annotation(image, SPACING, labels)], settings=settings, **options)


def compute_skeleton_error(image, model, phantom):
    return score_centerlines(vt.extract(image, SPACING, model).graph, phantom.graph)["skeleton_error_um"]


def predict_vessel_map(image, model):
    return vt.extract(image, SPACING, model).vessel[:]


def has_same_weights(first_model, second_model):
    return all(map(torch.equal, first_model.network.parameters(), second_model.network.parameters()))


@pytest.mark.parametrize("name", list_bundled_models())
def test_fine_tune_on_dark_vessels_saves_a_better_model(phantom, labels, tmp_path, name):
    inverted_image = 300 - phantom.image.astype(float)
    path = tmp_path / "m.safetensors"
    run_fine_tuning(inverted_image, labels, 4, name).save(path)
    card = vt.load_model(path).card
    assert compute_skeleton_error(inverted_image, path, phantom) < 2.5
    assert compute_skeleton_error(inverted_image, name, phantom) > 5
    assert card.parent == name
    assert card.scores.verdict == "better"
    assert card.training["voxel_um"] == [list(SPACING)]


@pytest.mark.usefixtures("small_crops")
def test_fine_tune_with_vessel_and_background_strokes_improves_skeleton(phantom, labels):
    gradient_image = np.gradient(ndimage.gaussian_filter(phantom.image.astype(float), (0, 1.5, 1.5)), axis=2)
    initial_error = compute_skeleton_error(gradient_image, MODEL_NAME, phantom)
    model = run_fine_tuning(gradient_image, labels, 80)
    assert compute_skeleton_error(gradient_image, model, phantom) < 0.7 * initial_error


@pytest.mark.usefixtures("small_crops")
def test_fine_tune_with_additional_channel_learns_to_use_it(phantom, labels):
    image = phantom.image
    extended_model = vt.load_model(MODEL_NAME).with_channels(("vessels", "perfusion"))
    differences = predict_vessel_map([image, image], extended_model) - predict_vessel_map(image, MODEL_NAME)
    assert np.abs(differences).mean() < 1e-3

    model = run_fine_tuning(np.stack([image, image]), labels, 3, channels=("perfusion",))
    vessel_maps = [predict_vessel_map([image, second_channel], model) for second_channel in (image, image[::-1])]
    assert model.card.channels == ("vessels", "perfusion")
    assert not np.array_equal(*vessel_maps)
    with pytest.raises(vt.InputError, match=r"reads 2 channels \(vessels, perfusion\)"):
        vt.extract(image, SPACING, model)


@pytest.mark.usefixtures("small_crops")
def test_fine_tune_with_fixed_steps_is_reproducible_and_keeps_the_parent(phantom, labels):
    parent_model = vt.load_model(MODEL_NAME)
    first_model, second_model = (run_fine_tuning(phantom.image, labels, 2, parent_model) for _ in range(2))
    assert has_same_weights(parent_model, vt.load_model(MODEL_NAME))
    assert not has_same_weights(parent_model, first_model)
    if not torch.cuda.is_available():  # a GPU is not deterministic
        assert has_same_weights(first_model, second_model)


@pytest.mark.usefixtures("small_crops")
def test_fine_tune_with_worse_validation_returns_initial_weights(phantom, labels, caplog):
    def zero_last_layer(loss, model):
        model.network.head.weight.data.zero_()

    model = run_fine_tuning(phantom.image, labels, 4, watch=zero_last_layer)
    assert has_same_weights(model, vt.load_model(MODEL_NAME))
    assert "not better" in caplog.text


@pytest.mark.usefixtures("small_crops")
def test_fine_tune_with_two_strokes_reports_too_few_labels(phantom, caplog):
    labels = np.zeros(phantom.image.shape, int)
    labels[5, 20:25, 20:60] = VESSEL
    labels[5, 100:105, 20:60] = BACKGROUND
    assert run_fine_tuning(phantom.image, labels, 1).card.scores.verdict == "too few labels"
    assert "too few" in caplog.text


@pytest.mark.usefixtures("small_crops")
def test_fine_tune_after_cancellation_keeps_its_steps_and_resumes(phantom, labels):
    def cancel_after_third_step(fraction):
        if fraction > 0.001:
            raise vt.Cancelled

    cancelled_model = run_fine_tuning(phantom.image, labels, 1000, progress=cancel_after_third_step)
    resumed_model = run_fine_tuning(phantom.image, labels, 2, resume=cancelled_model)
    assert cancelled_model.card.training["steps"] == 3
    assert resumed_model.card.training["steps"] == 5
    assert resumed_model.card.scores.before == cancelled_model.card.scores.before


@pytest.mark.usefixtures("small_crops")
def test_fine_tune_from_scratch_pretrains_and_has_no_parent(phantom, labels):
    losses = []
    model = run_fine_tuning(phantom.image, labels, 2, model=None, watch=lambda loss, _: losses.append(loss))
    assert model.card.parent is None
    assert len(losses) == 4
    assert np.isfinite(losses).all()


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((90, 70), SPACING), ((3, 9, 300), SPACING), ((30, 150, 150), (0.5, 0.2, 0.2)), ((9, 40, 40), (900, 500, 500))],
)
def test_fine_tune_with_any_shape_and_spacing_returns_usable_model(shape, spacing):
    image = np.random.default_rng(0).random(shape)
    annotation = vt.Annotation(image, spacing, np.where(image > 0.5, BACKGROUND, VESSEL))
    model = vt.fine_tune(MODEL_NAME, [annotation], seconds=0.01)
    assert vt.extract(image, spacing, model).vessel[:].size == image.size


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros((4, 32, 32), int), "Nothing is labelled"),
        (np.full((4, 32, 32), VESSEL), "Paint some background"),
        (np.full((4, 32, 32), BACKGROUND), "Paint or trace some vessels"),
        (np.ones((32, 32, 4), int), r"shape \(32, 32, 4\), but the image has \(4, 32, 32\)"),
        (np.full((4, 32, 32), 255), "3 centerline, but one is 255"),
        (np.full((4, 32, 32), np.nan), "but one is nan"),
    ],
)
def test_fine_tune_with_invalid_labels_raises_with_cause(labels, message):
    with pytest.raises(vt.InputError, match=message):
        run_fine_tuning(np.zeros((4, 32, 32)), labels, 1)


def test_training_budget_excludes_paused_time(monkeypatch):
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=iter([0, 10, 40, 50]).__next__))
    training_budget = budget.TrainingBudget(60)
    with training_budget.pause():
        pass
    assert training_budget.get_used_fraction(0) == pytest.approx(20 / 60)
