"""MONAI's own parts in a copy of a config. Each trains, and its mask lands on the object."""

import json
import shutil

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scans import TINY, ball, command, load, rows, save

from oncoseg.bundles import BUNDLES
from oncoseg.imaging.errors import InputError
from oncoseg.pipeline.config import components
from oncoseg.pipeline.evaluation.metrics import dice

pytestmark = pytest.mark.usefixtures("on_torch")

BOTH = ["image", "label"]
CT = TINY | {"steps_per_epoch": 40, "optimizer::lr": 0.03, "tuning": None, "averaged_steps": 0}
NUCLEI = CT | {"channels": None, "cuboid_size": None, "patch_size": "32,32", "pretrained": False}
NUCLEI |= {
    "augmentation": "null",
    "encoder": "test_resnet",
    "network_def::decoder_channels": [8, 8],
}


def part(name, /, **arguments):
    return {"_target_": name, **arguments}


def step(name, at=99, instead_of=None, keys=BOTH, **arguments):
    def change(config):
        chain = config["preprocessing"]["transforms"]
        chain.insert(at, part(name, keys=keys, **arguments))
        chain[:] = [each for each in chain if not each["_target_"].endswith(instead_of or " ")]

    return change


def entries(**parts):
    return lambda config: config.update(parts)


def unet(out_channels, dimensions=3, in_channels=1):
    sizes = {"in_channels": in_channels, "out_channels": out_channels}
    return part("UNet", spatial_dims=dimensions, channels=[8, 8], strides=[2], **sizes)


def crops(size):
    return part(
        "RandCropByPosNegLabeld", keys=BOTH, label_key="label", spatial_size=size, num_samples=2
    )


WINDOW = {"a_min": -100, "a_max": 200, "b_min": 0, "b_max": 1, "clip": True}
SCALING = step("ScaleIntensityRanged", 1, "ScaleHUd", "image", **WINDOW)
SOFTMAX = part("DiceCELoss", softmax=True, to_onehot_y=True)
SLIDING = part("SlidingWindowInferer", roi_size=[16, 16, 16], sw_batch_size=4, overlap=0.25)
FITTING = {
    "Orientationd": [step("Orientationd", 0, axcodes="RAS")],
    "Orientationd of the image alone": [step("Orientationd", keys="image", axcodes="IPR")],
    "CropForegroundd": [step("CropForegroundd", source_key="image")],
    "CenterSpatialCropd": [step("CenterSpatialCropd", 0, roi_size=[28, 24, 14])],
    "Spacingd, SpatialPadd": [
        step("Spacingd", instead_of="ResampleScand", pixdim=[2.5, 1.7, 3]),
        step("monai.transforms.SpatialPadd", spatial_size=[40, 30, 20], method="end"),
    ],
    "Resized, Rotated": [
        step("Resized", spatial_size=[24, 30, 20]),
        step("Rotated", angle=[0, 0, 0.5]),
    ],
    "ScaleIntensityRanged": [SCALING],
    "NormalizeIntensityd": [step("NormalizeIntensityd", 1, "ScaleHUd", "image")],
    "RandCropByPosNegLabeld, RandFlipd": [
        entries(cuboids=crops([16, 16, 24]), augmentation=part("RandFlipd", keys=BOTH, prob=0.5))
    ],
    "SlidingWindowInferer, in two stages": [entries(inferer=SLIDING, coarse_pooling=[2, 2, 2])],
    "SimpleInferer, KeepLargestConnectedComponentd": [
        lambda config: config.update(
            inferer=part("SimpleInferer"),
            postprocessing=part(
                "Compose",
                transforms=[
                    config["postprocessing"],
                    part("KeepLargestConnectedComponentd", keys="pred"),
                ],
            ),
        )
    ],
    "a softmax UNet": [SCALING, entries(network_def=unet(2), loss=SOFTMAX)],
    "a softmax UNet with our loss": [SCALING, entries(network_def=unet(2))],
    "a softmax loss on our network": [entries(loss=SOFTMAX)],
    "DiceFocalLoss": [entries(loss=part("DiceFocalLoss", sigmoid=True, include_background=False))],
}
FITTING_2D = {
    "Flipd, CenterSpatialCropd": [
        step("Flipd", 0, spatial_axis=0),
        step("CenterSpatialCropd", roi_size=[60, 44]),
    ],
    "RandCropByPosNegLabeld, SlidingWindowInferer": [
        entries(patches=crops(32), inferer=SLIDING | {"roi_size": [32, 32]})
    ],
    "a softmax UNet": [
        step("Identityd", instead_of="MarkCoresd"),
        entries(network_def=unet(2, 2, 3), loss=SOFTMAX),
    ],
}
MISFITS = {
    "RandFlipd is random": step("RandFlipd"),
    "GridDistortiond does not fit": step(
        "GridDistortiond", num_cells=1, distort_steps=[[0.4, 1]] * 3
    ),
    "CropForegroundd does not fit": step("CropForegroundd", source_key="label"),
    "NormalizeIntensityd does not fit": step("NormalizeIntensityd"),
    "LoadImaged does not fit": entries(
        loading=part("Compose", transforms=[part("LoadImaged", keys=BOTH)])
    ),
    "RandFlipd does not fit `cuboids`": entries(cuboids=part("RandFlipd", keys=BOTH)),
    "Resized must keep the size": entries(
        augmentation=part("Resized", keys=BOTH, spatial_size=[8] * 3)
    ),
    "UNet does not fit `network_def`": entries(network_def=unet(4)),
    "UNet does not fit its place": entries(network_def=unet(1, in_channels=2)),
    "DiceLoss is given logits": entries(loss=part("DiceLoss")),
    "SlidingWindowInferer does not fit": entries(inferer=SLIDING | {"roi_size": [16, 16]}),
    "AsDiscreted cannot start": entries(postprocessing=part("AsDiscreted", keys="pred")),
    "`handlers` cannot be built": entries(
        handlers=[part("ValidationHandler", validator="@evaluator")]
    ),
    "MeanDice does not fit": entries(handlers=[part("MeanDice")]),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each object lies off the centre on every axis, so a mirrored or stretched mask misses it."""
    root = tmp_path_factory.mktemp("parts")
    (root / "nuclei").mkdir()
    for number in range(5):
        random = np.random.default_rng(number)
        mask = ball((32, 28, 18), (9 + number % 2, 19, 7), 4.2)
        scan = random.normal(0, 10, mask.shape) + 100 * mask
        scan[:3], scan[:, -2:] = -1000, -1000
        for role, voxels in (("image", scan.astype(np.int16)), ("label", mask.astype(np.uint8))):
            save(root / f"ct3d/P{number}_{role}.nrrd", voxels, orientation="RPI")
        mask = ball((48, 64), (14, 18 + number), 8, (1, 1))
        for role, pixels in (
            ("image", random.normal(40, 5, mask.shape) + 120 * mask),
            ("label", mask),
        ):
            Image.fromarray(pixels.astype(np.uint8)).save(root / f"nuclei/P{number}_{role}.png")
    return root


@pytest.fixture
def train(data, tmp_path):
    def run(changes, bundle="ct3d", **more):
        folder = shutil.copytree(BUNDLES / bundle, tmp_path / "copy", dirs_exist_ok=True)
        config = json.loads((folder / "train.json").read_text()) | {"int8": False}
        config["optimizer"] = part(
            "torch.optim.NAdam" if bundle == "ct3d" else "torch.optim.AdamW",
            weight_decay=0.05 * (bundle != "ct3d"),
        )
        for change in changes:
            change(config)
        (folder / "train.json").write_text(json.dumps(config))
        options = {"max_epochs": 1, **(CT if bundle == "ct3d" else NUCLEI), **more}
        if config["network_def"]["_target_"] == "UNet":
            options |= {"network_def::decoder_channels": None, "steps_per_epoch": 100}
        options = {name: value for name, value in options.items() if value is not None}
        command(
            "train", bundle=folder, dataset_dir=data / bundle, run_dir=tmp_path / "run", **options
        )
        return tmp_path / "run"

    return run


@pytest.mark.parametrize(
    ("bundle", "name"), [*(("ct3d", n) for n in FITTING), *(("nuclei", n) for n in FITTING_2D)]
)
def test_the_mask_lands_in_place_with_no_trust(bundle, name, train, data, tmp_path):
    run = train((FITTING if bundle == "ct3d" else FITTING_2D)[name], bundle)
    (image,), (label,) = ((data / bundle).glob(f"P0_{role}.*") for role in ("image", "label"))
    command(
        "inference",
        bundle=bundle,
        run_dir=run,
        input=image,
        output_dir=tmp_path / "out",
        save_probabilities=True,
    )
    if bundle == "ct3d":
        results = [load(tmp_path / f"out/P0_{end}.nrrd") for end in ("seg", "probabilities")]
        truth = load(label) > 0
    else:
        results = [
            tifffile.imread(tmp_path / f"out/P0_{end}.tif")
            for end in ("instances", "probabilities")
        ]
        truth = np.array(Image.open(label)) > 0
    for found in (result > 0.5 for result in results):
        assert dice(truth, found) > 0.75
        assert np.abs(np.argwhere(found).mean(0) - np.argwhere(truth).mean(0)).max() < 0.5
    assert float(rows(run / "history.csv")[-1]["val_dice"]) > 0.7


@pytest.mark.parametrize("message", MISFITS)
def test_a_part_that_cannot_fit_is_refused_by_name_before_training(message, train, tmp_path):
    with pytest.raises(InputError, match=message):
        train([MISFITS[message]])
    assert not (tmp_path / "run/recipe.json").exists()


def test_softmax_is_refused_for_overlapping_channels(train):
    with pytest.raises(InputError, match=r"DiceCELoss uses softmax.*MarkCoresd"):
        train([entries(loss=SOFTMAX)], "nuclei")


@pytest.mark.parametrize(
    ("scheduler", "shares"),
    [
        (
            part("torch.optim.lr_scheduler.CosineAnnealingLR", optimizer="@optimizer", T_max=3),
            [1, 0.75, 0.25],
        ),
        (part("torch.optim.lr_scheduler.MultiStepLR", milestones=[2]), [1, 1, 0.1]),
        (part("WarmupCosineSchedule", warmup_steps=12, t_total=99), [0.25, 0.5, 0.75]),
    ],
)
def test_torchs_schedulers_step_and_resume(scheduler, shares, train):
    for epochs in (1, 3):
        run = train([entries(lr_scheduler=scheduler)], steps_per_epoch=3, max_epochs=epochs)
    rates = [float(row["learning_rate"]) / 0.03 for row in rows(run / "history.csv")]
    assert rates == pytest.approx(shares)


def test_handlers_see_the_epochs_and_the_live_network(train, tmp_path, capsys):
    handlers = [
        part("StatsHandler", name=None),
        part(
            "CheckpointSaver",
            save_dir="$@run_dir + '/own'",
            save_dict={"net": "@network"},
            save_interval=1,
        ),
        part("EarlyStopHandler", patience=1, score_function="$lambda _: 0", trainer="@trainer"),
        part("LrScheduleHandler", lr_scheduler="@lr_scheduler"),
    ]
    run = train([entries(handlers=handlers)], steps_per_epoch=2, max_epochs=9)
    assert len(rows(run / "history.csv")) == 2
    assert "Epoch: 2/9, Iter: 2/2 -- loss" in capsys.readouterr().out
    saved = torch.load(run / "own/net_epoch=2.pt", weights_only=True)
    last = torch.load(run / "state.pt", weights_only=True)["learner"]["kept"]
    torch.testing.assert_close(saved, last)
    assert "Handler" not in (run / "recipe.json").read_text()


@pytest.mark.parametrize(
    "name",
    [
        *("LoadImaged", "SaveImaged", "SaveClassificationd", "Lambdad", "RandLambdad"),
        *("TorchVisiond", "CheckpointSaver", "PerceptualLoss", "FlexibleUNet", "PatchInferer"),
        *("mine.Orientationd", "os.system", "monai.transforms.spatial.dictionary.np", "_Loss"),
    ],
)
def test_what_reads_writes_or_calls_needs_trust(name):
    chain = {"component": "Compose", "transforms": [{"component": "Flipd"}, {"component": name}]}
    assert components.foreign_components(chain) == {name}


def test_a_run_of_stock_parts_is_exported_and_fine_tuned(train, data, tmp_path, untested_export):
    changes = [step("Orientationd", 0, axcodes="RAS"), *FITTING["a softmax UNet"]]
    run = train(changes).rename(tmp_path / "parent")
    command("export", run_dir=run, output=tmp_path / "model.zip")
    child = train(changes, init_from=tmp_path / "model.zip", **{"optimizer::lr": 1e-6})
    scores = [float(rows(own / "history.csv")[-1]["val_dice"]) for own in (run, child)]
    assert min(scores) > 0.7
