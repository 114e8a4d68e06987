"""`self_test.json`: whether a bundle gives here what it gave at export.

The input is generated anew each time, so a bundle holds no image at all.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from oncoseg.imaging import BACKGROUND_LOGIT, InputError
from oncoseg.imaging.geometry import bounding_box, box_between, strip_meta, voxels_of
from oncoseg.imaging.marks import marks_of
from oncoseg.imaging.resampling import onto_grid
from oncoseg.pipeline.config.chains import load
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import ModelSettings
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.runtime.progress import say
from oncoseg.pipeline.runtime.storage import read_json
from oncoseg.transforms.ct.marked_lesions import MARKS
from oncoseg.transforms.loading import SOURCE

EXPECTED = "self_test_result.json"
_SIDES = {2: 160, 3: 48}
_SAMPLES = 400
# The share of samples that may differ, and by how much. A cascade's gate can flip a few.
_PLAIN_LOGITS, _FAST_PROBABILITIES = (0.02, 0.05), (0.1, 0.25)


def respond(model: TrainedModel) -> dict[str, Any]:
    """The model's logits at fixed places of a generated image, and the size of its mask."""
    with tempfile.TemporaryDirectory() as folder:
        model.task.generate(Path(folder), 1, seed=1)
        image_file, label_file = sorted(Path(folder).glob("*_*"))
        data = load(model.predictor.loading, {"image": image_file, "label": label_file})
    shape = data["image"].shape[1:]
    side = _SIDES[len(shape)]
    lesion = bounding_box(voxels_of(data["label"])) or (slice(0, 1),) * len(shape)
    corner = (np.minimum([at.start - side // 4 for at in lesion], np.subtract(shape, side))).clip(0)
    image = data[SOURCE].read(box_between(corner, corner + side))
    marks = marks_of(data["label"])[:1] if model.task.takes_marks else ()
    predicted = model.predictor.predict(model.predictor.prepare(image) | {MARKS: marks})
    whole = onto_grid(predicted["pred"], predicted["image"], BACKGROUND_LOGIT)
    logits = strip_meta(whole).numpy().ravel()
    places = np.random.default_rng(0).integers(len(logits), size=_SAMPLES)
    return {
        "logits": logits[places].astype(float).round(4).tolist(),
        "marked": int(np.count_nonzero(model.predictor.mask(predicted).voxels)),
    }


def self_test(config: Config) -> None:
    settings = config.settings(ModelSettings)
    root, plain = settings.run_dir, replace(settings, device="cpu", engine="plain")
    found = respond(TrainedModel(plain))
    expected = read_json(root / "models" / EXPECTED)
    exact, wanted = np.array(found["logits"]), np.array(expected["logits"])
    is_as_large = np.isclose(found["marked"], expected["marked"], rtol=0.01, atol=3)
    if _differ(exact, wanted, *_PLAIN_LOGITS) or not is_as_large:
        raise InputError(
            f"The self-test failed: {root} does not give the result that it gave at export. "
            "Unzip it again, and install the versions in its requirements.txt."
        )
    model = TrainedModel.of(config)
    quick = np.array(respond(model)["logits"])
    seen = np.minimum(quick, wanted) > BACKGROUND_LOGIT / 2  # Fast engines skip the air.
    if _differ(expit(quick) * seen, expit(wanted) * seen, *_FAST_PROBABILITIES):
        raise InputError(
            f"The self-test failed: the engine {model.predictor.engine} gives another result than "
            "plain PyTorch here. Segment with --engine plain."
        )
    say(f"The self-test passed, in plain PyTorch and on the engine {model.predictor.engine}.")


def _differ(found: np.ndarray, wanted: np.ndarray, share: float, tolerance: float) -> bool:
    return bool(np.mean(~(np.abs(found - wanted) <= tolerance)) > share)
