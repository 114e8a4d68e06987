"""The 2D peer: a float32 smp U-Net on ResNet34, in the loop that a user would write.

    python -m benchmarks.smp_loop INPUT OUTPUT

It writes masks only. The weights are random, since they do not change the time. The last line
printed is the seconds for the images, without imports and set-up.
"""

import sys
import time
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image

_TILE = 1024


def segment_folder(source: Path, output: Path) -> float:
    network = smp.Unet("resnet34", encoder_weights=None).eval()
    output.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    for path in sorted(source.iterdir()):
        pixels = np.array(Image.open(path).convert("RGB"))
        mask = np.zeros(pixels.shape[:2], np.uint8)
        for y in range(0, mask.shape[0], _TILE):
            for x in range(0, mask.shape[1], _TILE):
                box = np.s_[y : y + _TILE, x : x + _TILE]
                with torch.inference_mode():
                    logits = network(torch.from_numpy(pixels[box]).permute(2, 0, 1)[None] / 255)
                mask[box] = (logits[0, 0] > logits.mean()).numpy()
        Image.fromarray(mask).save(output / f"{path.stem}.png", compress_level=1)
    return time.perf_counter() - started


if __name__ == "__main__":
    print(segment_folder(Path(sys.argv[1]), Path(sys.argv[2])))
