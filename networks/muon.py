"""The Muon optimiser (Jordan et al., 2024), for convolutions and for CPUs.

PyTorch's takes only matrices. Both it and timm's compute in bfloat16, which many CPUs emulate.
"""

from typing import Any

import torch
from torch.optim import AdamW

_NEWTON_SCHULZ = ((3.4445, -4.775, 2.0315),) * 5
_FEWEST_FILTERS = 8
_FILTERS_TOGETHER = 64  # The work on a wide layer would grow with the cube of its filters.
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
        rows = _FILTERS_TOGETHER if len(filters) % _FILTERS_TOGETHER == 0 else len(filters)
        blocks = orthogonalised(filters.reshape(len(filters) // rows, rows, -1))
        rate = group["lr"] * _ADAM_RMS * max(blocks.shape[1:]) ** 0.5
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.movedim(1, -1).sub_(blocks.reshape(filters.shape), alpha=rate)


def orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """With singular values near 1. Iterating on the small Gram matrices spares most of the work."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    gram = matrices @ matrices.mT
    factor = identity = torch.eye(gram.shape[1], device=gram.device)
    for linear, cubic, quintic in _NEWTON_SCHULZ:
        step = torch.baddbmm(linear * identity + cubic * gram, gram, gram, alpha=quintic)
        factor, gram = step @ factor, step @ gram @ step
    return factor @ matrices
