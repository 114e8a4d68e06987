import sys
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest
import torch

from oncoseg.bundles.nuclei.task import NucleiTask
from oncoseg.pipeline.cohort.fingerprints import fingerprint_cases
from oncoseg.pipeline.cohort.layouts import find_cases
from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.model.run_folder import load_run
from oncoseg.pipeline.training.sampling import PatchSampler


@pytest.fixture
def sampler(nuclei_run, fields, tmp_path):
    def make(**entries):
        run = load_run(nuclei_run)
        cases = fingerprint_cases(find_cases(fields, NucleiTask())[:5], NucleiTask(), run.mapping)[
            0
        ]
        cases = [
            replace(c, split="train", attributes={"class": n > 0}) for n, c in enumerate(cases)
        ]
        prepared = PreparedCases(tmp_path, run.recipe, run.mapping, run.labels)
        prepared.prepare(cases)
        return PatchSampler(cases, prepared, run.recipe | entries, seed=0)

    return make


@pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked")
def test_a_gpus_workers_cut_the_same_batches(sampler, monkeypatch):
    batches = sampler()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    ahead = batches.starting_at(5, 2, torch.device("cuda"))
    assert not isinstance(ahead, map)
    torch.testing.assert_close([*islice(ahead, 3)], [batches[step] for step in (5, 7, 9)])


@pytest.mark.parametrize(("balance", "share"), [(0, 0.2), (1, 0.5)])
def test_a_rare_class_is_drawn_more_often(sampler, balance, share):
    batches = sampler(class_balance=balance, batch_size=1000)
    batches[0]
    drawn = Counter(number for number, _ in batches._last_places)
    assert drawn[0] / 1000 == pytest.approx(share, abs=0.07)
