"""Train one candidate in a process of its own, whose memory can be measured and can run out."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import psutil

from oncoseg.imaging.errors import InputError, find_input_error
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.launcher import execute
from oncoseg.pipeline.runtime.process import keep_freed_memory

_PRELOADED = ["oncoseg.pipeline.training.command", "torch._dynamo", "timm"]


def train_apart(config: Path, options: Mapping[str, str]) -> float:
    """Return the peak memory in GB. Any failure is an `InputError`."""
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(_PRELOADED)  # So they are imported once for all candidates.
    with ProcessPoolExecutor(1, context, keep_freed_memory) as pool:
        try:
            return pool.submit(train_here, config, dict(options)).result()
        except BrokenProcessPool:
            raise InputError("Its process was ended, perhaps for lack of memory.") from None


def train_here(config: Path, options: Mapping[str, str]) -> float:
    """The budget starts here, after the imports."""
    process, done = psutil.Process(), threading.Event()
    peak = [process.memory_info().rss]

    def watch() -> None:
        while not done.is_set():
            peak[0] = max(peak[0], process.memory_info().rss)
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        execute("train", Config([config]).with_options(options))
    except Exception as error:  # Whatever ends one candidate must not end the study.
        message = find_input_error(error) or f"{type(error).__name__}: {error}"
        raise InputError(str(message)) from None
    finally:
        done.set()
    return peak[0] / 2**30
