import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from scans import TINY, load

ROOT = Path(__file__).parents[1]
FOLDERS = ("bundles", "networks", "pipeline", "transforms")


def test_the_wheel_is_whole_and_runs_away_from_the_checkout(tmp_path, small_set):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    expected = {
        f"oncoseg/{p.relative_to(source).as_posix()}" for p in source.rglob("*") if p.is_file()
    }
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        source,
    ]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    shutil.rmtree(source)
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("oncoseg/")} == expected
        archive.extractall(tmp_path / "site")

    # The libraries come from this environment, but not its .pth files, which lead to the checkout.
    venv.create(tmp_path / "env")
    python = shutil.which(
        "python", path=sysconfig.get_path("scripts", "venv", {"base": tmp_path / "env"})
    )
    paths = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": paths}
        done = subprocess.run(
            [python, *map(str, arguments)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    script = "from oncoseg.bundles import cli; print(cli.__file__); cli.main()"
    assert run("-c", script, "bundles", "copied").startswith(str(tmp_path / "site"))
    bundle = ("-m", "monai.bundle", "run", "--config_file")
    tiny = [f"--{name}={value}" for name, value in TINY.items()]
    run(*bundle, "copied/ct3d/train.json", "--dataset_dir", small_set, "--max_epochs", 1, *tiny)
    run(*bundle, "copied/ct3d/inference.json", "--input", small_set)
    assert load(tmp_path / "predictions/P00_seg.nrrd").shape == (24, 24, 16)
