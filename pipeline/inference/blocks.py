"""Segment a large image or a long scan in blocks, so that memory holds little but its mask."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from monai.data import MetaTensor

from oncoseg.imaging import ImageSource, Segmentation
from oncoseg.imaging.geometry import reverse_axes, strip_meta, with_meta_of
from oncoseg.imaging.run_lengths import RunLengthLabels
from oncoseg.networks.tracing import DEFAULT_MULTIPLE
from oncoseg.pipeline.config.task import Blocks
from oncoseg.pipeline.inference.seams import Piece, Seams, cut_piece
from oncoseg.pipeline.inference.tiling import Tile, tiles_of
from oncoseg.pipeline.runtime.process import release_freed_memory
from oncoseg.pipeline.runtime.threads import threaded_map


def in_blocks(
    segment: Callable[[MetaTensor], tuple[Segmentation, list[MetaTensor]]],
    image: ImageSource,
    blocks: Blocks,
) -> tuple[Segmentation, list[MetaTensor]]:
    """What `segment` gives: a mask and any maps. Objects that a seam cuts are joined."""
    shape = image.shape
    layout = tiles_of(shape, *blocks, [DEFAULT_MULTIPLE] * len(shape))

    def work(tile: Tile) -> tuple[Sequence[MetaTensor], Piece | None]:
        result, maps = segment(image.read(tile.seen))
        numbers = result.instance_map()
        piece = None if numbers is None else cut_piece(numbers, tile)[1]
        return [result.mask, *maps], piece

    wholes: list[torch.Tensor] = []
    pieces = []
    # A slab's network alone can take gigabytes.
    results = threaded_map(work, layout) if len(shape) == 2 else map(work, layout)
    for tile, (parts, piece) in zip(layout, results, strict=True):
        wholes = wholes or [
            reverse_axes(p.new_empty(1, *shape[::-1])) for p in map(strip_meta, parts)
        ]
        for whole, part in zip(wholes, parts, strict=True):
            whole[:, *tile.kept] = strip_meta(part)[:, *tile.within]
        pieces += [piece] if piece else []
    release_freed_memory()
    mask, *maps = (with_meta_of(image.tensor, whole) for whole in wholes)
    return Segmentation(mask, _all_joined(pieces, Seams(layout, shape)) if pieces else None), maps


def _all_joined(pieces: Sequence[Piece], seams: Seams) -> RunLengthLabels:
    tables, count = [np.zeros((4, 0), np.int32)], 0
    for runs, _ in seams.joined(enumerate(pieces)):
        tables.append(np.array([runs.number + count, runs.y, runs.x, runs.length]))
        count += runs.count
    number, y, x, length = np.hstack(tables)
    return RunLengthLabels(number, y, x, length, (*seams.shape[::-1],))
