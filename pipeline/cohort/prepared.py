"""Preprocessed cases in HDF5, a file each, named by their content and their recipe.

Training reads them a cuboid at a time, so memory does not grow with the cohort.
"""

import io
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from monai.data import MetaTensor

from oncoseg.imaging import Row, Segmentation
from oncoseg.imaging.geometry import affine_of, bounding_box, reverse_axes, strip_meta, with_meta_of
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import Labels, label_channels
from oncoseg.pipeline.cohort.cases import Case, each_case
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.chains import apply, load, preprocess
from oncoseg.pipeline.model.scales import SCALE_RULES, find_scale
from oncoseg.pipeline.runtime import ranks
from oncoseg.pipeline.runtime.storage import digest, read_with_crc, write_with_crc
from oncoseg.transforms.base import Data
from oncoseg.transforms.loading import LABEL_MAPPING, SEGMENTATION, SOURCE
from oncoseg.transforms.microscopy.resizing import SCALE

_LAYOUT_VERSION = 2
_CHUNK_SIDES = {3: 128, 4: 32}  # By an array's axes, with the channels.
_OPEN_FILES = 128
_CHUNK_CACHE_BYTES = 2**21
# float16 holds scaled soft tissue to within 0.4 HU.
_ON_DISK = {
    "image": torch.float16,
    "label": torch.float16,
    "truth": torch.uint8,
    "ignored": torch.uint8,
    "numbers": torch.int32,
}


class StoredImage:
    """A (channel, x, y, z) array on disk, where it lies as (channel, z, y, x) like a scan."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset = dataset
        self.shape = (dataset.shape[0], *dataset.shape[:0:-1])

    def __getitem__(self, index: Any) -> torch.Tensor:
        channel, *box = index if isinstance(index, tuple) else (index,)
        return reverse_axes(torch.from_numpy(self.dataset[(channel, *box[::-1])]))

    def read(self) -> MetaTensor:
        return MetaTensor(self[:], affine=torch.from_numpy(self.dataset.attrs["affine"]))


class PreparedCases:
    """Cases after the recipe's chain of transforms. Not to be shared between threads.

    A training case goes through `selection` before `preprocessing`, and `indexing` after it. Any
    other is kept whole, with its mask on its own grid as `truth`. If some of a training case is
    ignored, its `label` has one more channel: minus the share of each voxel that is.
    """

    def __init__(self, folder: Path, recipe: Row, mapping: LabelMapping, labels: Labels) -> None:
        self.folder, self.recipe, self.mapping, self.labels = folder, recipe, mapping, labels
        self._open: OrderedDict[str, tuple[h5py.File, Data]] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the files for itself."""
        return PreparedCases, (self.folder, self.recipe, self.mapping, self.labels)

    def path(self, case: Case) -> Path:
        # Slices are selected in the stored order, which the digest ignores.
        content = [case.fingerprint.digest, case.fingerprint.is_head_first]
        key = [_LAYOUT_VERSION, content, self._steps(case), [*self.labels.values()]]
        if rules := [*filter(None, map(self.recipe.get, SCALE_RULES))]:
            key += [rules, case.fingerprint.columns.get("pixel_size_um")]
        return self.folder / f"{digest(key)}.h5"

    def prepare(self, cases: Sequence[Case]) -> None:
        """Write what is missing or damaged."""
        ranks.share(
            self._write_each, [case for case in cases if not read_with_crc(self.path(case))]
        )

    def __getitem__(self, case: Case) -> Data:
        """The case's arrays. Large ones stay on disk until they are sliced."""
        if case.name not in self._open:
            if len(self._open) >= _OPEN_FILES:
                self._open.popitem(last=False)[1][0].close()
            file = h5py.File(self.path(case), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES, locking=False)
            arrays = {
                key: StoredImage(dataset) if key in _ON_DISK else torch.from_numpy(dataset[()])
                for key, dataset in file.items()
            }
            self._open[case.name] = file, arrays
        self._open.move_to_end(case.name)
        return dict(self._open[case.name][1])

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()

    def load(self, case: Case) -> Data:
        """With a channel for each label."""
        files: Data = {"image": case.source, "label": case.label, LABEL_MAPPING: self.mapping}
        data = load(components.build(self.recipe["loading"]), files)
        sizes = cache(lambda: data[SEGMENTATION].run_lengths().sizes())
        scale = find_scale(self.recipe, data[SOURCE], lambda _: sizes())
        return data | {"label": label_channels(data["label"], self.labels), SCALE: scale}

    def _steps(self, case: Case) -> list[Any]:
        ids = ("loading", "selection", "preprocessing", "indexing")
        return [self.recipe.get(n) if case.split == "train" or n in ids[::2] else None for n in ids]

    def _write_each(self, cases: Sequence[Case]) -> list[None]:
        return [*each_case(self._write, cases, components.build(self.recipe["task"]), "Preparing")]

    def _write(self, case: Case) -> None:
        *chain, indexing = components.build(self._steps(case)[1:])
        read = self.load(case)
        truth: Segmentation = read[SEGMENTATION]
        gaps = None if truth.ignored is None else truth.with_voxels(truth.ignored).mask
        if case.split != "train":
            label, numbers = read.pop("label"), truth.instance_map()
            data = preprocess(chain, read) | {"truth": label, "ignored": gaps}
            data["numbers"] = None if numbers is None else truth.with_voxels(numbers).mask
        else:
            data = apply(indexing, preprocess(chain, read))
            if gaps is not None:
                # It is cut and turned with the labels. Being negative, it never passes for one.
                share = strip_meta(preprocess(chain, read | {"label": gaps})["label"])[:1]
                channels = torch.cat([strip_meta(data["label"]), -share])
                data["label"] = with_meta_of(data["label"], channels)
        content = io.BytesIO()  # HDF5 itself can crash on a full disk.
        with h5py.File(content, "w") as file:
            for key, array in data.items():
                if key in _ON_DISK and array is not None:
                    _write_image(file, str(key), array)
                elif isinstance(array, torch.Tensor):
                    file[key] = strip_meta(array).numpy()
        write_with_crc(self.path(case), content.getbuffer())


def _write_image(file: h5py.File, key: str, image: MetaTensor) -> None:
    voxels = reverse_axes(strip_meta(image)).to(_ON_DISK[key]).numpy()
    chunks = (len(voxels), *np.minimum(voxels.shape[1:], _CHUNK_SIDES[voxels.ndim]))
    dataset = file.create_dataset(key, voxels.shape, voxels.dtype, chunks=chunks)
    dataset.attrs["affine"] = affine_of(image)
    # Chunks that are never written take no room, and read as zeros.
    if box := bounding_box(voxels.view(f"u{voxels.itemsize}")):
        dataset[box] = voxels[box]
