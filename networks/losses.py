"""Losses on logits, with a sigmoid for each label."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional


class TverskyCrossEntropyLoss(nn.Module):
    """Binary cross-entropy plus focal Tversky, `(1 - index) ** exponent`, over the whole batch.

    The weights are named for what they weigh, since libraries disagree on alpha and beta. Pooling
    the batch keeps a gradient on cuboids with no lesion.

    A list of outputs is scored one by one. Coarser ones are held to the largest label value in
    each of their voxels, so that no small lesion is averaged away.
    """

    def __init__(
        self,
        *,
        false_negative_weight: float = 0.7,
        false_positive_weight: float = 0.3,
        exponent: float = 0.75,
        tversky_weight: float = 1.0,
        cross_entropy_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if exponent <= 0:
            raise ValueError(f"exponent is {exponent}. It must be above 0.")
        self.false_negative_weight = false_negative_weight
        self.false_positive_weight = false_positive_weight
        self.exponent = exponent
        self.tversky_weight = tversky_weight
        self.cross_entropy_weight = cross_entropy_weight

    def forward(
        self, logits: torch.Tensor | Sequence[torch.Tensor], label: torch.Tensor
    ) -> torch.Tensor:
        outputs = [logits] if isinstance(logits, torch.Tensor) else logits
        return torch.stack([self._score(output.float(), label) for output in outputs]).mean()

    def _score(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        if logits.shape != label.shape:
            pool = (
                functional.adaptive_max_pool3d
                if label.ndim == 5
                else functional.adaptive_max_pool2d
            )
            label = pool(label, logits.shape[2:])
        axes = (0, *range(2, label.ndim))
        probabilities = logits.sigmoid()
        hits = (probabilities * label).sum(axes)
        errors = self.false_negative_weight * (label.sum(axes) - hits)
        errors = errors + self.false_positive_weight * (probabilities.sum(axes) - hits)
        # The floor keeps the gradient of a fractional power finite at a perfect score.
        tversky = (errors / (hits + errors + 1)).clamp(min=1e-6) ** self.exponent
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, label)
        return self.tversky_weight * tversky.mean() + self.cross_entropy_weight * cross_entropy
