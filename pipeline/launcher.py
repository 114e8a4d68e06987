"""What every config's `run` entry calls."""

import ast
import atexit
import errno
import gc
import io
import os
import sys
import time
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import psutil
import torch

from oncoseg.imaging.errors import InputError, find_input_error
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.options import RUNNER_OPTIONS, help_text, split_arguments
from oncoseg.pipeline.runtime import ranks
from oncoseg.pipeline.runtime.process import borrowed_settings, keep_freed_memory

_INTACT = "What was saved is intact, and the same command goes on from there."
_LESS_MEMORY = "Close other programs, or give a smaller --batch_size."
_IMPORT_SLACK = 1.5  # Imports wait for the disk, too.
_COMMANDS = {
    "train": "oncoseg.pipeline.training.command:train",
    "inference": "oncoseg.pipeline.inference.command:segment",
    "measure": "oncoseg.pipeline.inference.measure:measure",
    "evaluate": "oncoseg.pipeline.evaluation.command:evaluate",
    "export": "oncoseg.pipeline.export.command:export",
    "self_test": "oncoseg.pipeline.export.self_test:self_test",
    "study": "oncoseg.pipeline.study.command:study",
    "explain": "oncoseg.pipeline.study.explanation:explain",
}


def launch(command: str) -> None:
    """Run `command` on this process's arguments. A user's mistake ends it with one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A log's encoding may lack a name's letters.
    gc.freeze()  # The libraries' objects live to the end, and would be searched again and again.
    atexit.register(_mute_native_code)
    keep_freed_memory()
    try:
        wants_gpu = split_arguments(sys.argv[1:]).get("device") != "cpu"
        with borrowed_settings():
            ranks.run_on_rank_zero(lambda: run_command(command, sys.argv[1:], _start()), wants_gpu)
    except KeyboardInterrupt:
        print(f"Interrupted. {_INTACT}", file=sys.stderr)
        raise SystemExit(130) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise SystemExit(f"error: the disk is full ({error.strerror}). {_INTACT}") from None
        raise SystemExit(f"error: {error}. Check the path, its permissions and the disk.") from None
    except MemoryError, torch.OutOfMemoryError:
        raise SystemExit(f"error: there is too little memory. {_LESS_MEMORY}") from None
    except Exception as error:
        if mistake := find_input_error(error):
            raise SystemExit(f"error: {mistake}") from None
        raise


def _start() -> float:
    """The imports count. A shell that waited, and then became this process, does not."""
    return max(psutil.Process().create_time(), time.time() - _IMPORT_SLACK * time.process_time())


def _mute_native_code() -> None:
    """Triton lists frozen objects as leaks, after the result. Freeing them would take 2 s."""
    sys.stderr.flush()
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)  # Python's own messages still show.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def run_command(command: str, arguments: list[str], started: float | None = None) -> None:
    texts = split_arguments(arguments)
    if (files := texts.get("config_file")) is None:
        raise InputError("--config_file is missing. Give it by name, before the other options.")
    names = ast.literal_eval(files) if files.startswith(("['", '["')) else [files]
    config = Config([Path(name) for name in names], started=started or time.time())
    if "help" in texts or "h" in texts:
        print(help_text(config.content))
    else:
        options = {name: text for name, text in texts.items() if name not in RUNNER_OPTIONS}
        execute(command, config.with_options(options))


@borrowed_settings()
def execute(command: str, config: Config) -> Any:
    """Return the command's result."""
    return resolve_name(_COMMANDS[command])(config)
