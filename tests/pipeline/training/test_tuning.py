import math
import shutil
from dataclasses import replace

import pytest
import torch
from scans import CT3D

from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.cohort.selection import select_cohort
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.inference import openvino_engine
from oncoseg.pipeline.inference.predictor import Predictor
from oncoseg.pipeline.model.run_folder import load_network, load_run
from oncoseg.pipeline.training.sampling import PatchSampler
from oncoseg.pipeline.training.tuning import Tuner


@pytest.fixture(scope="module")
def cohort(phantoms):
    return select_cohort(Config([CT3D / "train.json"]), phantoms)


@pytest.fixture
def tuner(trained, cohort, tmp_path):
    run = load_run(trained).untuned()
    prepared = PreparedCases(
        shutil.copytree(trained / "cache", tmp_path / "cache"), run.recipe, run.mapping, run.labels
    )
    network = load_network(trained, run)
    return Tuner(run, network, torch.device("cpu"), prepared, cohort.split("val"), math.inf)


def test_a_bad_default_gives_way_and_an_idle_filter_is_not_taken(tuner):
    recipe = tuner.run.recipe
    recipe["postprocessing"]["threshold"], recipe["int8"] = 1e-4, False
    recipe["tuning"] = {"postprocessing": {"threshold": [1e-4, 0.5], "min_confidence": [0.1, 0.0]}}
    tuner.tune()
    assert tuner.run.tuned["postprocessing"] == {"threshold": 0.5, "min_confidence": 0.0}


def test_a_filter_is_taken_for_specks_that_hardly_change_dice(tuner, monkeypatch):
    def with_specks(_, data):
        logits = torch.full_like(data["truth"], -9, dtype=torch.float32)
        logits[0, 0, :6:2, 0] = 0.5
        return data | {"pred": logits.masked_fill(data["truth"] > 0, 9)}

    monkeypatch.setattr(Predictor, "predict", with_specks)
    monkeypatch.setattr("oncoseg.pipeline.training.validation.dice", lambda *_: 0.9)
    tuner.run.recipe["tuning"] = {"postprocessing": {"min_confidence": [0.0, 0.8]}}
    tuner._choose_settings(math.inf)
    assert tuner.run.tuned["postprocessing"] == {"min_confidence": 0.8}


@pytest.mark.skipif(not openvino_engine.is_available(), reason="x86 only")
def test_int8_is_refused_where_it_costs_dice(tuner, monkeypatch):
    tuner.run.recipe["tuning"] = None
    too_wide = {name: [low * 300, high * 300] for name, (low, high) in tuner._ranges().items()}
    monkeypatch.setattr(tuner, "_ranges", lambda: too_wide)
    assert tuner.tune()[-1]["value"] is False
    assert tuner.run.int8_ranges is None


def test_int8_is_not_used_with_coarser_weights_than_it_passed_with(tuner, monkeypatch):
    run = replace(tuner.run, int8_ranges={"layer": [0, 1]}, int8_weight_bits=8)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    assert run.usable_int8_ranges() is None
    assert replace(run, int8_weight_bits=7).usable_int8_ranges() == {"layer": [0, 1]}


def test_a_background_cuboid_that_fooled_the_network_is_drawn_again(tuner, cohort):
    recipe = tuner.run.recipe | {"hard_negatives": 1.0, "batch_size": 8}
    batches = PatchSampler(cohort.split("train"), tuner.prepared, recipe, seed=0)
    label = batches[0]["label"]
    batches.note_mistakes(torch.ones_like(label), label)
    assert 0 < len(batches.hard_negatives) == (label.flatten(1).amax(1) == 0).sum() < 8
    number, centre = batches.hard_negatives[0]
    batches[1]
    assert batches._last_places[0] == (number, pytest.approx(centre, abs=10))


@pytest.mark.skipif(not openvino_engine.is_available(), reason="x86 only")
@pytest.mark.parametrize(
    ("agreements", "is_used"), [((1, 0.999, 0.988), False), ((0.996,) * 3, True)]
)
def test_int8_must_agree_on_each_of_a_few_cases(tuner, monkeypatch, agreements, is_used):
    tuner.run.recipe["tuning"] = None
    scores = (score for agreement in agreements for score in (0.8, 0.8, agreement))
    monkeypatch.setattr("oncoseg.pipeline.training.tuning.dice", lambda *masks: next(scores))
    assert tuner.tune()[-1]["value"] is is_used
