import json
import shutil

import numpy as np
import pytest
from scans import TINY, command, load, rows, save, save_pair

from oncoseg import api
from oncoseg.bundles import BUNDLES, bundle_names
from oncoseg.imaging.errors import InputError
from oncoseg.networks.tracing import example_input
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.config import Config, preset_names
from oncoseg.pipeline.config.settings import StudySettings
from oncoseg.pipeline.study import isolation
from oncoseg.pipeline.study.candidates import list_candidates

pytestmark = pytest.mark.usefixtures("on_torch")

QUICK = TINY | {"max_epochs": 1, "steps_per_epoch": 60}
CANDIDATES = {"<b>learns": {"optimizer::lr": 0.03}, "idle": {"optimizer::lr": 0}}


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(isolation, "train_apart", isolation.train_here)


@pytest.fixture
def data(tmp_path):
    for number in range(10):
        for visit in ("pre", "post"):
            save_pair(tmp_path / "data", f"P{number}_{visit}", 2 * number + len(visit))
    return tmp_path / "data"


def test_a_study_ranks_on_validation_survives_a_failure_and_resumes(data, tmp_path, in_process):
    for label in data.glob("*_label.nrrd"):
        save(tmp_path / "other" / label.name.replace("_label", ""), np.roll(load(label), 2, axis=0))
    out, candidates = tmp_path / "study", CANDIDATES | {"broken": {"cuboid_size": [15, 15, 15]}}
    options = {"candidates": json.dumps(candidates), "outside": f"shifted={tmp_path / 'other'}"}
    command("study", dataset_dir=data, output_dir=out, **options, **QUICK)

    assert [row["candidate"] for row in rows(out / "ranking.csv")] == [
        "<b>learns",
        "shifted",
        "idle",
    ]
    assert "does not fit the network" in rows(out / "failures.csv")[0]["reason"]
    splits = rows(out / "splits.csv")
    assert rows(out / "runs/idle/splits.csv") == splits
    ranked = [row for row in rows(out / "per_case.csv") if row["candidate"] == "idle"]
    assert [row["case"] for row in ranked] == sorted(
        r["case"] for r in splits if r["split"] == "val"
    )
    assert {row["precision"] for row in ranked} == {"0.0"}
    assert len(rows(out / "pairwise.csv")) == 3 * 4
    assert [row["cases"] for row in rows(out / "test.csv")] == ["4"] * 3
    report = (out / "report.html").read_text()
    assert "2 patients cannot separate" in report
    assert "<b>" not in report
    assert len([*out.glob("figures/*.svg")]) == report.count("<svg") == 4

    before = (out / "ranking.csv").read_text(), (out / "runs/idle/model.pt").stat().st_mtime_ns
    command("study", dataset_dir=data, output_dir=out, **options, **QUICK)
    assert before == (
        (out / "ranking.csv").read_text(),
        (out / "runs/idle/model.pt").stat().st_mtime_ns,
    )
    with pytest.raises(InputError, match="other data, splits or folds"):
        command("study", dataset_dir=data, output_dir=out, folds=2, **options, **QUICK)


def test_no_candidate_is_ranked_with_what_those_cases_tuned(small_set, tmp_path, in_process):
    """Only tuning can give this candidate a threshold that marks anything."""
    tuning = {"postprocessing": {"threshold": [0.5]}}
    blind = {"tuning": tuning, "optimizer::lr": 0.03}
    blind["postprocessing"] = {
        "_target_": "oncoseg.transforms.LogitsToMaskd",
        "threshold": 1 - 1e-9,
    }
    options = {name: value for name, value in QUICK.items() if name != "tuning"}
    options |= {"candidates": json.dumps({"a": blind}), "output_dir": tmp_path / "study"}
    command("study", dataset_dir=small_set, **options)
    ranked, tested = (rows(tmp_path / f"study/{name}.csv")[0] for name in ("ranking", "test"))
    assert float(ranked["dice"]) < 0.3 < float(tested["dice"])


def test_folds_keep_patients_whole_and_predict_as_an_ensemble(
    data, tmp_path, in_process, untested_export, monkeypatch
):
    out, grid = tmp_path / "study", '{"optimizer::lr": [0.03]}'
    command("study", dataset_dir=data, output_dir=out, folds=2, grid=grid, **QUICK)
    (home,) = (out / "runs").iterdir()
    folds = [rows(home / f"fold_{n}" / "splits.csv") for n in range(2)]
    first, second, test, same_test = (
        {row["patient"] for row in fold if row["split"] == split}
        for split in ("val", "test")
        for fold in folds
    )
    assert (len(first | second | test), len(first), len(second), test) == (10, 4, 4, same_test)
    assert len(rows(out / "per_case.csv")) == 16
    assert float(rows(out / "test.csv")[0]["dice"]) > 0.7

    monkeypatch.setattr("oncoseg.pipeline.export.onnx_file.write_onnx", lambda *_: "")
    command("export", run_dir=home, output=(file := tmp_path / "runs/both.zip"))
    shutil.unpack_archive(file, file.parent)
    card = (tmp_path / "runs/both/docs/README.md").read_text()
    assert "ensemble of 2 folds" in card
    assert f"| dice | {float(rows(out / 'test.csv')[0]['dice']):.3f} |" in card
    maps = []
    for run in (home, home / "fold_0", home / "fold_1", file, tmp_path / "runs/both"):
        places = {"input": data / "P0_pre_image.nrrd", "output_dir": tmp_path / run.name}
        command(
            "inference",
            run_dir=run,
            save_probabilities=True,
            engine="torch",
            **places,
            **{"inferer::flips": True},
        )
        maps.append(load(tmp_path / run.name / "P0_pre_probabilities.nrrd"))
    np.testing.assert_allclose(maps[0], (maps[1] + maps[2]) / 2, atol=1e-4)
    np.testing.assert_array_equal(maps[3:], [maps[0]] * 2)
    shutil.rmtree(tmp_path / "runs/both/models/fold_1")
    with pytest.raises(InputError, match="has lost its fold_1"):
        api.load(tmp_path / "runs/both")


def test_with_no_data_it_runs_on_generated_images_in_a_process_of_its_own(tmp_path):
    brief = {"max_epochs": 1, "steps_per_epoch": 2, "patch_size": "64,64", "int8": "false"}
    command("study", bundle="nuclei", output_dir=tmp_path, candidates="cnn", **brief)
    (row,) = rows(tmp_path / "ranking.csv")
    assert 0.1 < float(row["training_gb"]) < 6
    assert "generated data" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": "default,modle2"}, "Did you mean model2"),
        ({"candidates": '{"a": {"max_minutes": 99}}'}, "which all must share"),
        ({"candidates": '{"a": {}, "A": {}}'}, "a name of its own"),
        ({"grid": '{"bacth_size": [1, 2]}'}, "Did you mean --batch_size"),
    ],
)
def test_a_mistake_costs_no_training(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        command("study", output_dir=tmp_path, **options)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("bundle", [name for name in bundle_names() if name != "lesion"])
def test_the_default_study_is_every_preset_and_the_default(bundle):
    study = Config([BUNDLES / bundle / "study.json"])
    found = list_candidates(study, study.settings(StudySettings))
    assert set(found) == {"default", *preset_names(BUNDLES / bundle)}


@pytest.mark.parametrize(
    ("bundle", "name"),
    [
        *(
            (bundle, name)
            for bundle in ("ct3d", "nuclei")
            for name in ("segresnet", "swin", "segformer")
        ),
        *(("ct3d", name) for name in ("inception_v3", "inception_resnet_v2")),
    ],
)
def test_each_offered_network_keeps_its_inputs_size(bundle, name):
    study = Config([BUNDLES / bundle / "study.json"], {"candidates": [name]})
    options = list_candidates(study, study.settings(StudySettings))[name]
    recipe = (
        Config([BUNDLES / bundle / "train.json"])
        .with_options(options)
        .recipe({"label_count": 2, "output_count": 2})
    )
    network = components.build(recipe["network_def"])
    image = example_input(network, (1, 2, 2))
    assert network(image).shape == (1, 2, *image.shape[2:])


def test_a_slice_by_slice_preset_trains(small_set, tmp_path):
    brief = {"max_epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "cuboid_size": "96,96,1"}
    options = {"preset": "mobilenet_v2", "patient_filter": "off", "pretrained": False}
    command("train", dataset_dir=small_set, run_dir=tmp_path / "run", **options, **brief)
    assert len(rows(tmp_path / "run/metrics.csv")) == 1


def test_the_range_test_trains_nothing(small_set, tmp_path):
    command("train", dataset_dir=small_set, run_dir=tmp_path / "run", find_lr=True, **TINY)
    losses = [float(row["loss"]) for row in rows(tmp_path / "run/range_test.csv")]
    assert min(losses) < 0.7 * losses[0]
    assert "the range test suggests" in (tmp_path / "run/report.html").read_text()
    assert not (tmp_path / "run/model.pt").exists()


def test_a_deep_option_reaches_every_candidate_and_a_typo_gets_one_message(
    data, tmp_path, in_process
):
    options = {"dataset_dir": data, "output_dir": tmp_path / "out", "candidates": "default"}
    with pytest.raises(InputError, match=r"--optimiser::lr is not an option.*--optimizer"):
        command("study", **options, **{"optimiser::lr": 0.002})
    command("study", **options, **TINY, max_epochs=1, **{"optimizer::lr": 0.002})
    stored = json.loads((tmp_path / "out/runs/default/recipe.json").read_text())
    assert stored["recipe"]["optimizer"]["lr"] == 0.002
