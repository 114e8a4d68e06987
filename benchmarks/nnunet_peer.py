"""nnU-Net v2 on a time budget. This runs in nnU-Net's own environment, without oncoseg.

    python nnunet_peer.py train DATASET WORK MINUTES
    python nnunet_peer.py predict WORK OUTPUT SCAN...

It gets its own planning and 3d_fullres trainer, and all the training scans. Its schedule is
fitted to the clock, or it would never reach a checkpoint. `predict` uses no mirroring, and
prints the seconds for a scan, without imports and network set-up.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

DATASET = "Dataset001_Peer"
MODEL = f"results/{DATASET}/nnUNetTrainer__nnUNetPlans__3d_fullres"


def train(dataset: Path, work: Path, minutes: float) -> None:
    deadline = time.time() + minutes * 60
    raw = work / "raw" / DATASET
    scans = sorted(dataset.glob("*_image.nrrd"))
    for folder in ("imagesTr", "labelsTr"):
        (raw / folder).mkdir(parents=True, exist_ok=True)
    for scan in scans:
        name = scan.name.removesuffix("_image.nrrd")
        shutil.copy(scan, raw / "imagesTr" / f"{name}_0000.nrrd")
        shutil.copy(scan.with_name(f"{name}_label.nrrd"), raw / "labelsTr" / f"{name}.nrrd")
    description = {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "tumour": 1},
        "numTraining": len(scans),
        "file_ending": ".nrrd",
    }
    (raw / "dataset.json").write_text(json.dumps(description))

    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.run.run_training import get_trainer_from_args

    planning.extract_fingerprints([1], num_processes=os.cpu_count())
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["3d_fullres"], num_processes=[os.cpu_count()])
    torch.set_num_threads(os.cpu_count() or 1)
    trainer = get_trainer_from_args("1", "3d_fullres", "all", device=torch.device("cpu"))
    trainer.on_train_start()
    trainer.network.train()
    started, steps = time.time(), 0
    while time.time() < deadline:
        share = (time.time() - started) / (deadline - started)
        trainer.lr_scheduler.step(int(share * trainer.num_epochs))
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.on_train_end()
    print(steps)


def predict(work: Path, output: Path, scans: list[Path]) -> None:
    import torch
    from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    torch.set_num_threads(os.cpu_count() or 1)
    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(work / MODEL), ["all"])
    output.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    for scan in scans:
        image, properties = SimpleITKIO().read_images([str(scan)])
        mask = predictor.predict_single_npy_array(image, properties)
        SimpleITKIO().write_seg(mask, str(output / scan.name.replace("_image", "_seg")), properties)
    print((time.perf_counter() - started) / len(scans))


if __name__ == "__main__":
    command, *rest = sys.argv[1:]
    root = Path(rest[1] if command == "train" else rest[0])
    for part in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{part}"] = str(root / part)
    if command == "train":
        train(Path(rest[0]), root, float(rest[2]))
    else:
        predict(root, Path(rest[1]), [Path(scan) for scan in rest[2:]])
