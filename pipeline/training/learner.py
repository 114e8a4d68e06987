"""A network with its optimiser, schedule and averaged weights, on MONAI's trainer."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.inferers import SimpleInferer
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler

from oncoseg.imaging import Row
from oncoseg.pipeline.config import components
from oncoseg.pipeline.runtime import devices
from oncoseg.pipeline.runtime.process import release_excess_memory
from oncoseg.pipeline.training.losses import RecipeLoss
from oncoseg.pipeline.training.schedules import Constant, TorchSchedule

_STEPS_BETWEEN_AVERAGES = 4
_KERNEL = 3


class _MixedPrecision(SimpleInferer):
    """MONAI's own mixed precision is for CUDA only."""

    def __init__(self, network: nn.Module) -> None:
        self.multiples = getattr(network, "size_multiple", (1, 1, 1))
        self.is_3d = any(isinstance(module, nn.Conv3d) for module in network.modules())

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> Any:
        deepest = min(side // m for side, m in zip(inputs.shape[2:], self.multiples, strict=False))
        # On a 3D level narrower than its kernel, bfloat16 has given weight gradients of NaN.
        if inputs.device.type == "cpu" and deepest < _KERNEL and self.is_3d:
            return network(inputs)
        with devices.mixed_precision(inputs.device):
            return network(inputs)


class Learner:
    def __init__(self, network: nn.Module, recipe: Mapping[str, Any], device: torch.device) -> None:
        self.device = device
        self.network = devices.channels_last(network, device)
        self.loss = RecipeLoss(components.build(recipe["loss"]))
        self.optimizer = components.build(recipe["optimizer"], params=self.network.parameters())
        own = components.build(recipe["lr_scheduler"], optimizer=self.optimizer)
        self.schedule: Constant = TorchSchedule(own) if isinstance(own, LRScheduler) else own
        self.averaged_steps: int = recipe["averaged_steps"]
        # The weights that are validated and kept.
        self.ema_model = copy.deepcopy(self.network) if self.averaged_steps else self.network

    def trainer(self, batches: Iterable[Row], is_shared: bool = False) -> SupervisedTrainer:
        """An engine that takes a step for each batch. Epochs are the caller's to count."""
        network = self.network
        if is_shared:  # Some pretrained encoders keep layers that nothing uses.
            network = DistributedDataParallel(network, static_graph=True)
        trainer = SupervisedTrainer(
            self.device,
            max_epochs=1,
            train_data_loader=batches,
            network=network,
            optimizer=self.optimizer,
            loss_function=self.loss,
            inferer=_MixedPrecision(self.network),
            amp=devices.half_precision(self.device) == torch.float16,  # For its loss scaling.
            decollate=False,
            optim_set_to_none=True,
        )
        if self.device.type == "cpu":
            trainer.add_event_handler(Events.ITERATION_STARTED, release_excess_memory)
        return trainer

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        """A running mean that reaches back a tenth of the run, and at most `averaged_steps`."""
        reach = min(step / 10, self.averaged_steps)
        if not reach or (reach > _STEPS_BETWEEN_AVERAGES and step % _STEPS_BETWEEN_AVERAGES):
            return
        weight = min(_STEPS_BETWEEN_AVERAGES / reach, 1)
        means, latests = (own.state_dict().values() for own in (self.ema_model, self.network))
        for mean, latest in zip(means, latests, strict=True):
            mean.copy_(mean.lerp(latest, weight) if mean.is_floating_point() else latest)

    def is_finite(self) -> bool:
        weights = (*self.network.state_dict().values(), *self.ema_model.state_dict().values())
        return bool(torch.stack([weight.sum().isfinite() for weight in weights]).all())

    def ema_weights(self) -> dict[str, torch.Tensor]:
        return {name: own.cpu().contiguous() for name, own in self.ema_model.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("network", "optimizer", "schedule")}
        return parts | {"kept": self.ema_model}
