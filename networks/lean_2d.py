"""The default 2D U-Net: an ImageNet encoder, and a decoder that costs a fifth as much."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from oncoseg.networks.encoder_decoder import OnEncoder, timm_features

_ENCODER_STAGES = 4  # The fifth holds three quarters of ResNet18's weights.


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class LeanUNet2D(OnEncoder):
    """Skips are narrowed and added. The last level is at half size, and predicts 2 x 2 pixels.

    Args:
        decoder_channels: from the bottom level up. Levels below the encoder's add context.
        weights: a file of the encoder's weights. Without it, nothing is read or fetched.
    """

    def __init__(
        self,
        *,
        out_channels: int = 1,
        encoder: str = "resnet18.a1_in1k",
        decoder_channels: Sequence[int] = (96, 64, 48, 32),
        weights: str | None = None,
    ) -> None:
        super().__init__()
        widths = decoder_channels[::-1]
        self.size_multiple = (2 ** len(widths),) * 2
        with torch.device("meta"):  # Only its layout is wanted.
            info: Any = timm_features(encoder, None).feature_info
        # Some encoders start at a quarter of the size.
        stages = [n for n, step in enumerate(info.reduction()) if 1 < step <= 2**_ENCODER_STAGES]
        stages = [n for n in stages if info.reduction()[n] <= 2 ** len(widths)]
        self.encoder: Any = timm_features(encoder, weights, out_indices=stages)
        skips, missing = [info.channels(n) for n in stages], info.reduction()[stages[0]] > 2
        self.stem = _block(3, widths[0], 2) if missing else None
        skips = [widths[0]] * missing + skips
        self.down = nn.ModuleList()
        for width in widths[len(skips) :]:
            self.down.append(nn.Sequential(_block(skips[-1], width, 2), _block(width, width)))
            skips.append(width)
        self.skips = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in zip(skips, widths, strict=True))
        pairs = zip(widths[1:], widths, strict=False)
        self.up = nn.ModuleList(nn.Conv2d(low, high, 1, bias=False) for low, high in pairs)
        self.merge = nn.ModuleList(_block(width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 4 * out_channels, 3, padding=1)
        # The four pixels start alike, so outlines are smooth.
        for weight in self.head.parameters():
            weight.data = weight.data[::4].repeat_interleave(4, 0)
        self.standardise_for(self.encoder)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        image = (image - self.mean) / self.std
        levels = self.encoder(image)
        if self.stem is not None:
            levels.insert(0, self.stem(image))
        for down in self.down:
            levels.append(down(levels[-1]))
        features = self.skips[-1](levels[-1])
        for n in reversed(range(len(self.merge))):
            below = functional.interpolate(self.up[n](features), scale_factor=2.0)
            features = self.merge[n](self.skips[n](levels[n]) + below)
        return functional.pixel_shuffle(self.head(features), 2)
