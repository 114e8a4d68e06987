"""The Muon optimiser (Jordan et al., 2024), for convolutions and for CPUs.

PyTorch's takes only matrices. Both it and timm's compute in bfloat16, which many CPUs emulate.
"""

from typing import Any

import torch
from torch.optim import AdamW

_NEWTON_SCHULZ = ((3.4445, -4.775, 2.0315),) * 5
_FEWEST_FILTERS = 8
_ADAM_RMS = 0.2  # Steps are as large as AdamW's, so that one learning rate serves both.


class Muon(AdamW):
    """A layer's filters take a step of equal size in every direction. The rest takes AdamW's."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        gradients = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and len(weight) >= _FEWEST_FILTERS:
                    self._move(weight, group)
                    gradients[weight], weight.grad = weight.grad, None  # So AdamW passes over it.
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    def _move(self, weight: torch.Tensor, group: dict[str, Any]) -> None:
        assert weight.grad is not None
        if not (state := self.state[weight]):
            state |= {"step": torch.zeros(()), "exp_avg": torch.zeros_like(weight)}
        momentum = group["betas"][0]
        ahead = weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - momentum), momentum)
        filters = ahead.movedim(1, -1)  # As they lie in memory.
        matrix = orthogonalised(filters.flatten(1))
        rate = group["lr"] * _ADAM_RMS * max(matrix.shape) ** 0.5
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.movedim(1, -1).sub_(matrix.unflatten(1, filters.shape[1:]), alpha=rate)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """With singular values near 1. Iterating on its small Gram matrix spares most of the work."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    gram = matrix @ matrix.T
    factor = identity = torch.eye(len(gram), device=gram.device)
    for linear, cubic, quintic in _NEWTON_SCHULZ:
        step = torch.addmm(linear * identity + cubic * gram, gram, gram, alpha=quintic)
        factor, gram = step @ factor, step @ gram @ step
    return factor @ matrix
