"""2D networks on an ImageNet encoder from timm.

timm and segmentation_models.pytorch take a second to import, which CT is spared.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class _OnEncoder(nn.Module):
    """Takes colours from 0 to 1, and standardises them as its encoder expects."""

    in_channels = 3
    mean: torch.Tensor
    std: torch.Tensor

    def _standardise_for(self, encoder: Any) -> None:
        # They are stored with the weights, so that a later timm cannot change them.
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(encoder.pretrained_cfg[name])[:, None, None])


def _from_file(weights: str | None) -> dict[str, Any]:
    return {"pretrained_cfg_overlay": {"file": weights}} if weights else {}


class EncoderDecoder(_OnEncoder):
    """Any architecture of segmentation_models.pytorch.

    Args:
        out_channels: the output is their logits.
        architecture: such as `Unet`, `DeepLabV3Plus`, `FPN` or `Segformer`.
        encoder: timm's name for it.
        decoder_channels: of a U-Net, from the bottom up. Fewer than five drop encoder stages.
        dropout: before the head.
        weights: a file of the encoder's weights. Without it, nothing is read or fetched.
    """

    def __init__(
        self,
        *,
        out_channels: int = 1,
        architecture: str = "Unet",
        encoder: str = "resnet18.a1_in1k",
        decoder_channels: Sequence[int] | None = None,
        dropout: float = 0.0,
        weights: str | None = None,
    ) -> None:
        import segmentation_models_pytorch as smp

        super().__init__()
        depth = len(decoder_channels) if decoder_channels else 5
        self.size_multiple = (2**depth,) * 2
        self.model: Any = smp.create_model(
            architecture,
            f"tu-{encoder}",
            "imagenet" if weights else None,
            classes=out_channels,
            encoder_depth=depth,
            **({"decoder_channels": decoder_channels} if decoder_channels else {}),
            **_from_file(weights),
        )
        self.dropout = nn.Dropout2d(dropout)
        self._standardise_for(self.model.encoder.model)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        # DeepLabV3+ pools to one pixel, and batch norm cannot learn from a single value.
        if self.training and len(image) == 1:
            return self.forward(torch.cat([image, image.flip(-1)]))[:1]
        features = self.model.decoder(self.model.encoder((image - self.mean) / self.std))
        return self.model.segmentation_head(self.dropout(features))


class HRNetSeg(_OnEncoder):
    """HRNetV2 (Wang and others, 2020): all four resolutions are joined in the head."""

    size_multiple = (32, 32)

    def __init__(
        self,
        *,
        out_channels: int = 1,
        encoder: str = "hrnet_w30.ms_in1k",
        dropout: float = 0.0,
        weights: str | None = None,
    ) -> None:
        import timm

        super().__init__()
        self.encoder: Any = timm.create_model(
            encoder,
            pretrained=bool(weights),
            features_only=True,
            feature_location="",  # The branches themselves, without the classifier's widening.
            out_indices=(1, 2, 3, 4),
            **_from_file(weights),
        )
        width = sum(self.encoder.feature_info.channels())
        self.head = nn.Sequential(
            nn.Conv2d(width, width, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Dropout2d(dropout),
            nn.Conv2d(width, out_channels, 1),
        )
        self._standardise_for(self.encoder)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        branches = self.encoder((image - self.mean) / self.std)
        joined = torch.cat([_enlarge(branch, 2**n) for n, branch in enumerate(branches)], dim=1)
        return _enlarge(self.head(joined), 4)


def _enlarge(features: torch.Tensor, factor: int) -> torch.Tensor:
    return functional.interpolate(features, scale_factor=factor, mode="bilinear")
