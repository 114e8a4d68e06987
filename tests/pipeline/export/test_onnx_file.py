import os
import subprocess
import sys

SCRIPT = """
from pathlib import Path
from oncoseg.networks import PlainUNet
from oncoseg.pipeline.export.onnx_file import write_onnx
write_onnx(PlainUNet(channels=(4, 4)).eval(), Path("model.onnx"), {})
"""


def test_onnx_runtime_starts_no_telemetry(tmp_path):
    """If it does, it first stores an identifier of the machine below `Microsoft/`."""
    hidden = ("CI", "ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment["HOME"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "model.onnx").exists()
    assert not [*tmp_path.rglob("Microsoft")]
