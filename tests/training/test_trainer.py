"""The training loop, its loss and its optimizer."""

import pytest
import torch
from helpers.shapes import SPACING, make_ladder_graph, render_image, render_mask

from vesseltrace import Annotation, Cancelled
from vesseltrace.image.grid import Grid
from vesseltrace.networks.card import Card
from vesseltrace.networks.model import Model
from vesseltrace.training import trainer
from vesseltrace.training.annotation import convert_mask_to_labels
from vesseltrace.training.losses import compute_map_loss
from vesseltrace.training.mask_examples import make_mask_examples
from vesseltrace.training.optimizer import MuonAdamOptimizer, orthogonalize_matrix
from vesseltrace.training.sampling import CPU, DEFAULT_SAMPLING, BatchSampler
from vesseltrace.training.trainer import Schedule, train_network

SMALL_SAMPLING = DEFAULT_SAMPLING._replace(layouts={(4, 8, 64): 0.5, (2, 12, 96): 0.5}, shapes=[(14, 128, 128)])


def make_tiny_model():
    return Model.create_untrained(Card(name="tiny", options={"widths": [8, 8], "units": [2]}))


@pytest.fixture(scope="module")
def real_examples():
    graph = make_ladder_graph()
    labels = convert_mask_to_labels(render_mask(graph, Grid((16, 256, 256), SPACING)))
    return make_mask_examples(make_tiny_model(), Annotation(render_image(graph), SPACING, labels))


@pytest.fixture(scope="module")
def batch_source(real_examples):
    sampler = BatchSampler(make_tiny_model(), 0, SMALL_SAMPLING)
    batches = [sampler(step, real_examples, 0.5) for step in range(2)]
    return lambda step: batches[step % 2]


def test_batch_sampler_batch_depends_only_on_seed_and_step(real_examples, batch_source):
    batch = BatchSampler(make_tiny_model(), 0, SMALL_SAMPLING)(1, real_examples, 0.5)
    assert torch.equal(batch.images, batch_source(1).images)


def test_train_network_reduces_the_loss(batch_source):
    network = make_tiny_model().network
    images, targets, map_weights = batch_source(0)
    initial_loss = compute_map_loss(network(images), targets, map_weights)
    train_network(network, batch_source, Schedule(40, 0.1))
    assert compute_map_loss(network(images), targets, map_weights) < 0.9 * initial_loss


def test_train_network_resumed_from_checkpoint_equals_uninterrupted_run(batch_source, tmp_path, monkeypatch):
    def cancel_after_checkpoint(fraction):
        if fraction > 0.8:
            raise Cancelled

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 4)
    schedule = Schedule(6, 0.1)
    expected_network = make_tiny_model().network
    train_network(expected_network, batch_source, schedule, device=CPU)
    with pytest.raises(Cancelled):
        train_network(
            make_tiny_model().network, batch_source, schedule, tmp_path / "state", cancel_after_checkpoint, CPU
        )
    resumed_network = make_tiny_model().network
    reported_fractions = []
    train_network(resumed_network, batch_source, schedule, tmp_path / "state", reported_fractions.append, CPU)
    assert len(reported_fractions) == 2
    assert all(map(torch.equal, expected_network.parameters(), resumed_network.parameters()))


def test_map_loss_gradient_is_zero_at_nan_targets():
    logits = torch.zeros(1, 4, 2, 2, 2, requires_grad=True)
    targets = torch.ones(1, 4, 2, 2, 2)
    targets[:, :, 0] = torch.nan
    compute_map_loss(logits, targets, torch.ones(1, 4)).backward()
    assert (logits.grad[:, :, 0] == 0).all()
    assert (logits.grad[:, :, 1] < 0).all()


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalize_matrix_gives_singular_values_near_one(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    singular_values = torch.linalg.svdvals(orthogonalize_matrix(matrix))
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.25


def test_optimizer_bias_updates_match_torch_adam():
    layer = torch.nn.LayerNorm(5)
    reference_layer = torch.nn.LayerNorm(5)
    optimizer = MuonAdamOptimizer(layer)
    reference_optimizer = torch.optim.Adam(reference_layer.parameters(), 0.01)
    generator = torch.Generator().manual_seed(0)
    for _ in range(20):
        layer.bias.grad = reference_layer.bias.grad = torch.randn(5, generator=generator)
        optimizer.step(0.01)
        reference_optimizer.step()
    assert torch.allclose(layer.bias, reference_layer.bias, atol=1e-5)
    assert layer.bias.abs().max() > 0.01


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_train_network_with_cuda_graphs_matches_eager_steps(batch_source, monkeypatch):
    schedule = Schedule(20, 2e-3)
    graphed_losses = train_network(make_tiny_model().network, batch_source, schedule)
    monkeypatch.setattr(trainer, "GraphedStep", lambda step: step)
    assert graphed_losses == pytest.approx(train_network(make_tiny_model().network, batch_source, schedule), rel=0.02)
