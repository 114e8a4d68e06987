"""Each page's commands, run in the page's order on tiny data."""

import json
import re
import runpy
import shlex
import shutil
import sys
from hashlib import sha256
from importlib.metadata import entry_points
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from scans import TINY, ball, command, rows, save_pair, small_pair
from scans import save as save_scan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("bundles/*/*.md"))]
# Any other line must run.
NOT_RUN = (
    *("pip install ", "uv python install ", "make ", "pytest"),
    *("python3.14 -m venv ", "py -3.14 -m venv ", r".venv\Scripts\activate"),
    *("export OMP_NUM_THREADS=", "first=$(scontrol "),  # The Slurm script.
    "python -m benchmarks.",  # These take hours, on real data.
)
# The runs that a page takes for granted.
TRAINED_BEFORE = dict.fromkeys(
    ("docs/sharing.md", "docs/options.md"), ("train.json --dataset_dir scans",)
)
SCAN_FOLDERS = ("scans", "new_scans", "labelled", "sarcoma")
IMAGE_FOLDERS = (
    *("images", "new_images", "tiles", "new_tiles", "wells", "new_wells"),
    *("corrected", "slides", "nuclei", "colorectal"),
)
BRIEF = {"max_epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "pretrained": False}
BRIEF |= {"tuning": "null", "int8": False}
TINY_2D = {"patch_size": "32,32", "encoder": "test_resnet"}

_INLINE = r"(?:python|torchrun|oncoseg|pip|uv|make)\s[^`]+|\w+\.json\s+--[^`]+"
_RUNNER = r"(?:python|(?:srun )?torchrun .*) -m monai\.bundle run --config_file "


def commands_of(page):
    """The lines of its code blocks, unless they are data or Python, and its inline commands."""
    lines = []
    pattern = rf"```(\w*)\n(.*?)```|`({_INLINE})`|`[^`]+`"
    for language, block, inline in re.findall(pattern, page.read_text("utf-8"), re.DOTALL):
        if language not in ("python", "json", "csv", "text"):
            lines += block.replace("\\\n", " ").splitlines() if block else [inline]
    lines = [" ".join(line.split()) for line in lines]
    return [line for line in lines if line and not line.startswith(("#", *NOT_RUN))]


def run_oncoseg(*words):
    (script,) = entry_points(group="console_scripts", name="oncoseg")
    with mock.patch("sys.argv", ["oncoseg", *words]):
        script.load()()


def options_of(words):
    options = {}
    for word, following in pairwise([*words, "--"]):
        if word.startswith("--"):
            options[word[2:]] = True if following.startswith("--") else following
    assert len(words) == sum(1 + (value is not True) for value in options.values())
    return options


def shrunk(bundle, config, options):
    """The page's own options stay, where they are cheap."""
    tiny = TINY if bundle == "ct3d" else TINY_2D
    if bundle == "lesion":
        return options | {"max_epochs": 1, "steps_per_epoch": 1}
    if "init_from" in options:
        tiny = {}
    elif "preset" in options and bundle == "ct3d":
        tiny = {"channels": "2,2"}
    if config == "study" and not {"candidates", "grid"} & options.keys():
        tiny = tiny | {"candidates": "default"}  # The presets have tests of their own.
    if "dataset_dir" not in options:  # A demo would generate up to 900 images.
        run_oncoseg("generate", bundle, "generated", "--count", "5")
        tiny = tiny | {"dataset_dir": "generated", "run_dir": f"runs/{bundle}-demo"}
    fewer = {"max_epochs": 1} | ({"folds": 2} if "folds" in options else {})
    return tiny | BRIEF | options | fewer


def train(bundle, options, shared):
    """Pages that give the same command share its run."""
    run = Path(options.get("run_dir", f"runs/{bundle}"))
    is_dry = {"dry_run", "find_lr"} & options.keys()
    if is_dry or run.exists() or "init_from" in options:
        command("train", bundle=bundle, **options)
    else:

        def fill(folder):
            command("train", bundle=bundle, **options)
            shutil.copytree(run, folder, dirs_exist_ok=True)

        name = sha256(repr([bundle, sorted(options.items())]).encode()).hexdigest()[:12]
        shutil.copytree(shared(f"docs-{name}", fill), run, dirs_exist_ok=True)
    assert (run / "report.html").is_file()
    assert (run / "model.pt").is_file() == (not is_dry)


def run_config(file, words, shared):
    bundle, config, options = file.parent.name, file.stem, options_of(words)
    if bundle == "configs":  # An exported bundle runs on its own code.
        line = ["", "run", "--config_file", str(file), *words]
        with mock.patch("sys.argv", line), mock.patch("atexit.register"), mock.patch("gc.freeze"):
            runpy.run_module("monai.bundle", run_name="__main__")
    else:
        assert file == Path("bundles", bundle, f"{config}.json")
        file = ROOT / file
        if config == "train":
            train(bundle, shrunk(bundle, config, options), shared)
        else:
            given = shrunk(bundle, config, options) if config == "study" else options
            command(config, bundle=bundle, **given)

    settings = json.loads(file.read_text("utf-8")) | options
    folder = Path(settings.get("output_dir") or f"studies/{bundle}")
    if config in ("inference", "measure"):
        assert {row["status"] for row in rows(folder / "cases.csv")} == {"ok"}
    elif config == "evaluate":
        assert json.loads((folder / "summary.json").read_text())["dice"]["n"] > 0
    elif config == "study":
        assert rows(folder / "ranking.csv")
        assert not ((folder / "failures.csv").exists() and rows(folder / "failures.csv"))
    elif config == "explain":
        assert [*folder.glob("*gradcam*")]
    elif config == "export":
        assert Path(settings["output"] or f"{bundle}.zip").is_file()


def run_line(line, shared):
    """A config that is named without its path is that of CT."""
    line = re.sub(
        r"^(?=\w+\.json\b)", "python -m monai.bundle run --config_file bundles/ct3d/", line
    )
    if runner := re.match(_RUNNER, line):
        file, *words = shlex.split(line[runner.end() :], comments=True)
        run_config(Path(file), words, shared)
        return
    match shlex.split(line, comments=True):
        case ["oncoseg", "bundles", folder]:
            run_oncoseg("bundles", folder)
            assert Path(folder, "ct3d/train.json").is_file()
        case ["oncoseg", "generate", bundle, folder, *options]:
            count = min(int(options_of(options).get("count", 5)), 5)
            run_oncoseg("generate", bundle, folder, *options, "--count", str(count))
            assert len([*Path(folder).glob("*_image.*")]) == count
        case ["unzip", file]:
            shutil.unpack_archive(file)
        case _:
            pytest.fail(f"This line is neither run nor listed in NOT_RUN: {line}")


def save_image_pair(folder, name, seed):
    random = np.random.default_rng(seed)
    mask = ball((48, 48), random.integers(12, 36, 2), 8, spacing=(1, 1)).astype(np.uint8)
    pixels = (random.normal(60, 5, mask.shape) + 120 * mask).astype(np.uint8)
    folder.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(folder / f"{name}_image.png")
    Image.fromarray(mask * 255).save(folder / f"{name}_label.png")


def write_inputs(root):
    """Every folder and file that a page expects its reader to have."""
    for folders, save in ((SCAN_FOLDERS, save_pair), (IMAGE_FOLDERS, save_image_pair)):
        for index, folder in enumerate(folders):
            for seed in range(10 * index, 10 * index + (2 if folder.startswith("new_") else 5)):
                save(root / folder, f"P{seed:02}", seed)
    marks = ["case,x1,y1,z1"]
    for seed in range(90, 95):
        scan, mask = small_pair(seed)
        save_scan(root / f"unlabelled/P{seed}.nrrd", scan)
        marks.append("P{},{},{},{}".format(seed, *np.argwhere(mask).mean(axis=0) * (2, 2, 3)))
    (root / "marks.csv").write_text("\n".join(marks))
    (root / "nnunet_masks").mkdir()
    for mask in root.glob("scans/*_label.nrrd"):
        shutil.copy(mask, root / "nnunet_masks" / mask.name.replace("_label", ""))
    shutil.copy(root / "new_scans/P10_image.nrrd", root / "scan.nrrd")
    shutil.copy(root / "new_images/P10_image.png", root / "field.png")


@pytest.fixture
def readers_folder(tmp_path, monkeypatch, shared, on_torch, untested_export):
    monkeypatch.setattr("oncoseg.pipeline.export.onnx_file.write_onnx", lambda *_: "")
    isolation = "oncoseg.pipeline.study.isolation"
    monkeypatch.setattr(f"{isolation}.train_apart", resolve_name(f"{isolation}:train_here"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    shutil.copytree(shared("docs-inputs", write_inputs), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith("scripts_")]:
        del sys.modules[name]


@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize(
    "page", [page.relative_to(ROOT).as_posix() for page in PAGES if commands_of(page)]
)
def test_the_commands_of_a_page_run_in_order(page, shared):
    for line in (*TRAINED_BEFORE.get(page, ()), *commands_of(ROOT / page)):
        print(f"$ {line}")
        run_line(line, shared)


def test_a_line_that_is_neither_run_nor_listed_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("`a` or `train.json\n--seed 1`\n```sh\n# Note\nmake test\nsort \\\n a\n```\n")
    assert commands_of(page) == ["train.json --seed 1", "sort a"]
    with pytest.raises(pytest.fail.Exception, match="neither run nor listed"):
        run_line("sort a", None)


def test_every_inline_option_is_in_a_config():
    known = {
        "help",
        "config_file",
        "to_mask",
        "use_trace",
        "yardstick",
        "epochs",
    }  # Of other programs.
    for config in ROOT.glob("bundles/*/*.json"):
        known |= json.loads(config.read_text("utf-8")).keys()
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    named = set(re.findall(r"`--(\w+)", text)) - {"id"}
    assert "dataset_dir" in named
    assert not named - known
