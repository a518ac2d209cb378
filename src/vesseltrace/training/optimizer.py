"""Muon (Jordan et al. 2024) for the kernels, since it needs far fewer steps here than Adam, and Adam for the rest.

`torch.optim` is unsuitable: its Muon accepts no convolution kernels, and importing it loads triton, whose LLVM
conflicts with Mesa's and crashes a Linux window.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
ADAM_SQUARE_DECAY = 0.999
ADAM_EPSILON = 1e-8
ADAM_UPDATE_RMS = 0.2  # a typical value, to which Muon's updates are scaled
WEIGHT_DECAY = 0.05  # of the kernels
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ITERATION_COUNT = 5
MIN_MATRIX_NORM = 1e-7


class MuonAdamOptimizer:
    """Updates a network's parameters from their gradients.

    Parameters
    ----------
    network : Module
        The network to optimize.
    learning_rate_factors : mapping of str to float, optional
        Factors of the learning rate, by the name of a top-level submodule.

    Attributes
    ----------
    state : dict of str to list of Tensor
        By parameter name: Muon's velocity, or Adam's two moments and step count. Checkpoints store it.
    """

    def __init__(self, network: nn.Module, learning_rate_factors: Mapping[str, float] = {}) -> None:
        self._parameters = dict(network.named_parameters())
        self._learning_rate_factors = learning_rate_factors
        self.state = {
            name: [torch.zeros_like(parameter) for _ in range(1 if parameter.ndim > 1 else 3)]
            for name, parameter in self._parameters.items()
        }

    @torch.no_grad()
    def step(self, learning_rate: float | Tensor) -> None:
        """Update the parameters in place."""
        for name, parameter in self._parameters.items():
            if parameter.grad is None:  # a single plane leaves the LSTMs' recurrent weights unused
                continue
            if parameter.ndim > 1:
                update = _compute_muon_update(parameter, parameter.grad, *self.state[name])
            else:
                update = _compute_adam_update(parameter.grad, *self.state[name])
            submodule_name = name.partition(".")[0]
            parameter.sub_(update.mul_(learning_rate * self._learning_rate_factors.get(submodule_name, 1.0)))


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and singular values near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear_coefficient, cubic_coefficient, quintic_coefficient = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=MIN_MATRIX_NORM)
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
        gram = matrix @ matrix.T
        gram_polynomial = torch.addmm(gram, gram, gram, beta=cubic_coefficient, alpha=quintic_coefficient)
        matrix = torch.addmm(matrix, gram_polynomial, matrix, beta=linear_coefficient)
    return matrix


def _compute_muon_update(kernel: Tensor, gradient: Tensor, velocity: Tensor) -> Tensor:
    """Update `velocity` in place, and return the orthogonalized Nesterov momentum with weight decay."""
    velocity.lerp_(gradient, 1 - MOMENTUM)
    momentum = gradient.lerp(velocity, MOMENTUM).flatten(1)
    update = orthogonalize_matrix(momentum).reshape(kernel.shape).mul_(ADAM_UPDATE_RMS * max(momentum.shape) ** 0.5)
    return update.add_(kernel, alpha=WEIGHT_DECAY)


def _compute_adam_update(gradient: Tensor, mean: Tensor, mean_square: Tensor, step_count: Tensor) -> Tensor:
    """Update the moments and `step_count` in place, and return Adam's update."""
    step_count += 1
    corrected_mean = mean.lerp_(gradient, 1 - MOMENTUM) / (1 - MOMENTUM**step_count)
    corrected_square = mean_square.lerp_(gradient**2, 1 - ADAM_SQUARE_DECAY) / (1 - ADAM_SQUARE_DECAY**step_count)
    return corrected_mean / (corrected_square.sqrt() + ADAM_EPSILON)
