"""Learning-rate schedules. They follow a run's progress from 0 to 1, in epochs or in time."""

import math
from typing import Any, Protocol

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau


class Schedule(Protocol):
    def before_step(self, progress: float) -> None: ...

    def after_validation(self, dice: float) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class WarmupCosine:
    """Rises over the first `warmup` of the run, and falls to zero at its end."""

    def __init__(self, optimizer: Optimizer, *, warmup: float = 0.03) -> None:
        self.optimizer = optimizer
        self.peaks = [group["lr"] for group in optimizer.param_groups]
        self.warmup = warmup

    def before_step(self, progress: float) -> None:
        rise = min(0.01 + progress / self.warmup, 1) if self.warmup else 1
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * rise * (1 + math.cos(math.pi * min(progress, 1))) / 2

    def after_validation(self, dice: float) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class Constant(WarmupCosine):
    def before_step(self, progress: float) -> None:
        pass


class ReduceOnPlateau(ReduceLROnPlateau):
    """Keras's rule: multiply by `factor` once Dice has not risen for `patience` validations."""

    def __init__(self, optimizer: Optimizer, *, factor: float, patience: int) -> None:
        # PyTorch waits one validation longer than Keras does.
        super().__init__(optimizer, "max", factor, patience - 1, 1e-4, "abs")

    def before_step(self, progress: float) -> None:
        pass

    def after_validation(self, dice: float) -> None:
        self.step(dice)
