"""The training loop, which can resume from its checkpoint."""

import logging
import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from ..networks.device import select_device, select_dtype
from ..networks.network import Network
from ..utils.files import atomic_write
from ..utils.progress import ProgressCallback, ignore_progress
from .cuda_graphs import GraphedStep
from .losses import Loss, compute_map_loss
from .optimizer import MuonAdamOptimizer
from .sampling import Batch

CHECKPOINT_INTERVAL_STEPS = 250
CHECKPOINT_FORMAT = 2
WARM_UP_STEP_COUNT = 100
MAX_GRADIENT_NORM = 1.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """A learning rate that changes linearly over `step_count` steps, with a linear warm-up."""

    step_count: int
    first_rate: float
    last_rate: float = 0.0

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate at the zero-based index `step`."""
        warm_up_factor = min((step + 1) / WARM_UP_STEP_COUNT, 1)
        return warm_up_factor * (self.first_rate + (self.last_rate - self.first_rate) * step / self.step_count)


@dataclass(frozen=True)
class Objective:
    """The loss of a training stage, and the parts of the network that it trains.

    Attributes
    ----------
    loss : callable
        Applied to each output; the results are averaged.
    outputs : callable
        Maps the network and a batch of images to a list of logits.
    learning_rate_factors : mapping of str to float
        Factors of the learning rate, by the name of a top-level submodule.
    auxiliary_loss : callable or None
        An additional loss on the first output, which trains only the last layer.
    """

    loss: Loss = compute_map_loss
    outputs: Callable[..., list[Tensor]] = field(default=lambda network, images: [network(images)])
    learning_rate_factors: Mapping[str, float] = field(default_factory=dict)
    auxiliary_loss: Loss | None = None


class Trainer:
    """Moves a network to a device, and updates its weights in place, in the fastest precision that is safe.

    Parameters
    ----------
    network : Network
        The network to train.
    device : torch.device, optional
        By default the fastest available device.
    learning_rate_factors : mapping of str to float, optional
        As in `Objective`.
    """

    def __init__(
        self, network: Network, device: torch.device | None = None, learning_rate_factors: Mapping[str, float] = {}
    ) -> None:
        self.network = network
        self.device = device or select_device()
        network.to(self.device, memory_format=network.layout)  # type: ignore[call-overload]
        self.optimizer = MuonAdamOptimizer(network, learning_rate_factors)
        # Unlike float16, bfloat16 needs no loss scaling.
        if self.device.type == "cuda":
            self._use_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            self._use_bfloat16 = select_dtype(self.device) == torch.bfloat16

    def create_autocast_context(self) -> torch.autocast:
        """Return the mixed-precision context of a forward pass."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._use_bfloat16)

    def compute_logits(self, images: Tensor) -> Tensor:
        """Run the network on (B, C, Z, Y, X) `images` in mixed precision."""
        with self.create_autocast_context():
            return self.network(images)

    def update_weights(self, loss: Tensor, learning_rate: float | Tensor, auxiliary_loss: Tensor | None = None) -> None:
        """Take one optimizer step on `loss`. `auxiliary_loss` affects only the last layer."""
        self.network.zero_grad()
        if auxiliary_loss is not None:
            auxiliary_loss.backward(inputs=list(self.network.head.parameters()), retain_graph=True)
        loss.backward()
        # A CUDA graph takes its learning rate as a tensor, and cannot synchronize for the check.
        can_synchronize = not isinstance(learning_rate, Tensor)
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM, error_if_nonfinite=can_synchronize)
        self.optimizer.step(learning_rate)


def train_network(
    network: Network,
    get_batch: Callable[[int], Batch],
    schedule: Schedule,
    checkpoint_path: Path | None = None,
    progress: ProgressCallback = ignore_progress,
    device: torch.device | None = None,
    objective: Objective = Objective(),
) -> list[float]:
    """Train a network in place, and move it to the CPU afterward.

    Parameters
    ----------
    network : Network
        The network to train.
    get_batch : callable
        Returns the batch of a step.
    schedule : Schedule
        The number of steps, and their learning rates.
    checkpoint_path : Path, optional
        Written every `CHECKPOINT_INTERVAL_STEPS`. If it exists, training resumes from it.
    progress : callable, optional
        Called with the completed fraction after each step.
    device : torch.device, optional
        By default the fastest available device.
    objective : Objective, optional
        The loss, and the parts of the network to train.

    Returns
    -------
    list of float
        The loss of each step, including those before the checkpoint.

    Raises
    ------
    FloatingPointError
        If the loss becomes non-finite.
    """
    trainer = Trainer(network, device, objective.learning_rate_factors)
    losses: list[float] = []
    if checkpoint_path and checkpoint_path.exists():
        losses, weights, trainer.optimizer.state = torch.load(checkpoint_path, trainer.device, weights_only=True)
        network.load_state_dict(weights)

    def run_step(images: Tensor, targets: Tensor, map_weights: Tensor, learning_rate: Tensor) -> Tensor:
        with trainer.create_autocast_context():
            outputs = objective.outputs(network, images)
        loss = torch.stack([objective.loss(logits, targets, map_weights) for logits in outputs]).mean()
        auxiliary_loss = None
        if objective.auxiliary_loss:
            auxiliary_loss = objective.auxiliary_loss(outputs[0], targets, map_weights)
        trainer.update_weights(loss, learning_rate, auxiliary_loss)
        return loss.detach()

    is_cuda = trainer.device.type == "cuda"
    step_function = GraphedStep(run_step) if is_cuda else run_step
    for first_step in range(len(losses), schedule.step_count, CHECKPOINT_INTERVAL_STEPS):
        stop_step = min(first_step + CHECKPOINT_INTERVAL_STEPS, schedule.step_count)
        recent_losses = []  # device tensors, to avoid a host synchronization in each step
        for step in range(first_step, stop_step):
            inputs = (*get_batch(step), torch.tensor(schedule.get_learning_rate(step)))
            recent_losses.append(step_function(*(tensor.to(trainer.device, non_blocking=is_cuda) for tensor in inputs)))
            if step + 1 < stop_step:  # the last step is reported after its checkpoint
                progress((step + 1) / schedule.step_count)
        losses += torch.stack(recent_losses).tolist()
        mean_loss = statistics.fmean(losses[first_step:])
        if not math.isfinite(mean_loss):
            raise FloatingPointError(f"The training loss became non-finite between steps {first_step} and {step}.")
        logger.info("step %d of %d: loss %.4f", len(losses), schedule.step_count, mean_loss)
        if checkpoint_path:
            with atomic_write(checkpoint_path) as temporary_path:
                torch.save([losses, network.state_dict(), trainer.optimizer.state], temporary_path)
        progress(len(losses) / schedule.step_count)
    network.cpu()
    return losses
