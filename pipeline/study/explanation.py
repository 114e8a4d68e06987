"""`explain.json`: Grad-CAM and gradient SHAP around an image's largest object."""

from typing import Any

import numpy as np
import torch
from captum.attr import GradientShap
from monai.transforms import GaussianSmooth
from monai.visualize import GradCAM
from torch import nn

from oncoseg.imaging import InputError, geometry
from oncoseg.imaging.checksums import NOBODY
from oncoseg.imaging.formats.planes import choose_planes
from oncoseg.imaging.objects import find_objects
from oncoseg.imaging.resampling import onto_grid, resample
from oncoseg.networks import Cascade
from oncoseg.networks.tracing import input_layout
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import InferenceSettings
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.reports.curves import as_svg, new_figure
from oncoseg.pipeline.reports.page import show_report, write_report
from oncoseg.pipeline.runtime.output_folders import require_free_for_results
from oncoseg.pipeline.runtime.storage import atomic, write_text

_SHAP_SAMPLES, _BASELINE_SIGMA = 16, 8
_LARGEST_SIDES = {2: 256, 3: 64}


class _MeanLogit(nn.Module):
    """Both methods explain one number, so this gives the mean logit of the marked voxels."""

    def __init__(self, network: nn.Module, window: torch.Tensor) -> None:
        super().__init__()
        self.network = network
        with torch.no_grad():
            logits = network(window)[0, 0]
        self.marked = logits >= min(logits.max(), 0)

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        return self.network(window)[:, 0][:, self.marked].mean(dim=1, keepdim=True)


def explain(config: Config) -> None:
    settings = config.settings(InferenceSettings)
    file, folder = settings.input, settings.outputs.output_dir
    require_free_for_results(folder, ("cases.csv", "metrics.csv", "cohort.csv"))
    model = TrainedModel.of(config)
    if model.partners:
        raise InputError(f"--run_dir {model.folder.parent} is an ensemble. Give one of its folds.")
    planes = choose_planes(file, settings.planes.choice(model.run.planes))
    scan = model.predictor.load(planes or file)
    model.task.measurements.require_usable(scan)
    data = model.predictor.at_own_scale(model.run.recipe, scan)[0]
    network = model.network
    network = network.fine if isinstance(network, Cascade) else network
    for module in network.modules():
        if hasattr(module, "inplace"):
            module.inplace = False  # type: ignore[assignment]
    image, logits = geometry.strip_meta(data["image"]), geometry.strip_meta(data["pred"])[0]
    corner, size = _window(logits.numpy(), input_layout(network)[1])
    window = geometry.read_window(image, corner, size)[None]
    scorer = _MeanLogit(network, window).eval()
    layer = _deepest_layer(scorer, window)
    maps = {"gradcam": _grad_cam(scorer, window, layer), "shap": _shap(scorer, window)}

    shared = geometry.overlap_of(corner, size, logits.shape)
    assert shared is not None
    suffix = next(iter(model.task.formats.output_suffixes.values()))[1]
    for name, values in maps.items():
        whole = geometry.filled(1, logits.shape, 0.0)
        whole[0][shared[0]] = values[shared[1]]
        with atomic(folder / f"{name}{suffix}") as partial:
            placed = onto_grid(geometry.with_meta_of(data["image"], whole), scan.tensor)
            model.task.formats.write(partial, placed, scan, NOBODY, {})
    views = [each[shared[1]].numpy() for each in (window[0].mean(0), scorer.marked, *maps.values())]
    figure = _draw(views, geometry.spacing_of(data["image"]))
    write_text(folder / "explanation.svg", figure)
    label = next(iter(model.labels)) + ("" if logits.max() > 0 else ", of which nothing was found")
    facts = {"Image": file.name, "Label": label, "Grad-CAM's layer": layer.removeprefix("network.")}
    page = {"notices": model.notices, "facts": facts, "figure": figure}
    write_report(folder, "explanation.html", model.task.words, **page)
    show_report(folder)


def _window(logits: np.ndarray, multiples: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The corner and size of a box around the largest object, or the likeliest voxel."""
    found = next(find_objects(logits >= min(logits.max(), 0), largest=1))
    sides = np.minimum(logits.shape, _LARGEST_SIDES[logits.ndim])
    size = np.ceil(sides / multiples).astype(int) * multiples
    centre = np.add(found.corner, np.array(found.inside.shape) // 2)
    corner = np.clip(centre - size // 2, 0, np.maximum(logits.shape - size, 0))
    return corner.tolist(), size.tolist()


@torch.no_grad()
def _deepest_layer(scorer: nn.Module, window: torch.Tensor) -> str:
    """The last convolution of those with the coarsest map, short of a single pixel."""
    sizes: dict[str, int] = {}
    hooks = [
        module.register_forward_hook(
            lambda _, __, out, name=name: sizes.update({name: out[0, 0].numel()})
        )
        for name, module in scorer.named_modules()
        if isinstance(module, nn.Conv2d | nn.Conv3d)
    ]
    scorer(window)
    for hook in hooks:
        hook.remove()
    return min(reversed(sizes), key=lambda name: sizes[name] if sizes[name] > 1 else np.inf)


def _grad_cam(scorer: nn.Module, window: torch.Tensor, layer: str) -> torch.Tensor:
    coarse: Any = GradCAM(scorer, layer).compute_map(window.clone().requires_grad_(), class_idx=0)
    coarse = coarse.detach()[:, 0]
    # A network that goes slice by slice has its slices where the batch would be.
    coarse = coarse.movedim(0, -1)[None] if coarse.ndim < window.ndim - 1 else coarse
    values = resample(coarse, window.shape[2:])[0]
    return values / values.max().clamp(min=1e-20)


def _shap(scorer: nn.Module, window: torch.Tensor) -> torch.Tensor:
    """A sample at a time, since a 3D network's gradients take gigabytes."""
    np.random.seed(0)  # Captum draws from NumPy's own generator.
    baseline = geometry.strip_meta(GaussianSmooth(_BASELINE_SIGMA)(window[0]))[None]
    method = GradientShap(scorer)
    samples = (method.attribute(window, baseline, n_samples=1) for _ in range(_SHAP_SAMPLES))
    return torch.stack([sample.detach()[0].sum(0) for sample in samples]).mean(0)


def _draw(views: list[np.ndarray], spacing: tuple[float, ...]) -> str:
    if views[0].ndim == 3:
        index = views[1].sum(axis=(0, 1)).argmax()
        views = [view[..., index] for view in views]
    grey, marked, cam, shap = (view.T for view in views)
    low, high = np.percentile(grey, [2, 98])
    reach = np.percentile(np.abs(shap), 99.5) or 1
    figure = new_figure(11, 4)
    panels = figure.subplots(1, 3)
    for axes, title in zip(panels, ("Prediction", "Grad-CAM", "Gradient SHAP"), strict=True):
        axes.imshow(grey, cmap="gray", vmin=low, vmax=high)
        axes.contour(np.pad(marked, (0, 1)), [0.5], colors="orange", linewidths=1)
        axes.set_title(title)
        axes.set_axis_off()
    panels[1].imshow(cam, cmap="inferno", alpha=0.6, vmin=0, vmax=1)
    panels[2].imshow(shap, cmap="bwr", alpha=0.85, vmin=-reach, vmax=reach)
    for axes in panels:
        axes.set_aspect(spacing[1] / spacing[0])
    return as_svg(figure)
