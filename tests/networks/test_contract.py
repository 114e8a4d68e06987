"""What every network must do."""

import pytest
import torch

from oncoseg.networks import (
    Cascade,
    EncoderDecoder,
    HRNetSeg,
    LeanUNet,
    LeanUNet2D,
    NestedUNet,
    PlainCNN,
    PlainUNet,
    PublishedUNet,
    SliceBySlice,
    TverskyCrossEntropyLoss,
    WUNet,
    lean_unet,
)
from oncoseg.networks.tracing import graph_for_any_size
from oncoseg.pipeline.export import onnx_file
from oncoseg.pipeline.inference import openvino_engine
from oncoseg.pipeline.inference.engines import Engine, accelerate, choose_engine
from oncoseg.pipeline.inference.quantisation import recording_ranges
from oncoseg.pipeline.inference.tiling import TiledInferer

NETWORKS = {
    "lean": lambda: LeanUNet(out_channels=2, channels=(8, 8, 16)),
    "thick slices": lambda: LeanUNet(out_channels=2, channels=(8, 8, 16), spacing=(1, 1, 5)),
    "published": lambda: PublishedUNet(out_channels=2, channels=(8, 8, 16)),
    "cascade": lambda: lean_unet(
        out_channels=2,
        channels=(8, 8, 8),
        spacing=(1, 1, 3),
        windows=[[-140, 160], [-1000, 0]],
        hu_range=(-1000, 5000),
        contrast_mm=4,
        coarse_pooling=(2, 2, 1),
    ),
    "slices": lambda: SliceBySlice(out_channels=2, encoder="resnet10t", decoder_channels=(8, 8)),
    "plain CNN": lambda: PlainCNN(out_channels=2, channels=(8, 8, 16)),
    "U-Net": lambda: PlainUNet(out_channels=2, channels=(8, 8, 16)),
    "W-UNet": lambda: WUNet(out_channels=2, channels=(8, 8, 16)),
    "UNet++": lambda: NestedUNet(out_channels=2, channels=(8,) * 5),
    "four ResNet stages": lambda: EncoderDecoder(
        out_channels=2, decoder_channels=(16, 16, 8, 8), detail_channels=8
    ),
    "lean 2D": lambda: LeanUNet2D(out_channels=2, decoder_channels=(16, 16, 16, 8, 8)),
    "VGG": lambda: on_encoder("vgg11"),
    "MobileNetV1": lambda: on_encoder("mobilenetv1_100", depth=5),
    "MobileViT": lambda: on_encoder("mobilevit_xxs"),
    "DeepLabV3+": lambda: EncoderDecoder(
        out_channels=2, architecture="DeepLabV3Plus", encoder="resnet18", dropout=0.5
    ),
    "HRNet-Seg": lambda: HRNetSeg(out_channels=2, encoder="hrnet_w18_small", dropout=0.5),
}
CPU = torch.device("cpu")


def on_encoder(name, depth=3):
    return EncoderDecoder(out_channels=2, encoder=name, decoder_channels=(8,) * depth)


@pytest.fixture(params=NETWORKS)
def make(request):
    torch.manual_seed(0)
    return NETWORKS[request.param]


def sample(network, count=2):
    sides = [multiple * n for multiple, n in zip(network.size_multiple, (3, 2, 5), strict=False)]
    return torch.rand(count, 1, *sides) * 0.05 + 0.14 if sides[2:] else torch.rand(count, 3, *sides)


def test_every_weight_gets_a_gradient_from_a_batch_of_one(make):
    network = make()
    image = sample(network, 1)
    TverskyCrossEntropyLoss()(network(image), (image[:, [0, 0]] > 0.18).float()).backward()
    assert all(
        weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters()
    )


def test_the_state_dict_restores_it(make):
    first, second = make().eval(), make().eval()
    second.load_state_dict(first.state_dict())
    image = sample(first)
    assert first(image).shape == (2, 2, *image.shape[2:])
    torch.testing.assert_close(first(image), second(image))


@torch.no_grad()
def test_the_engines_and_onnx_give_its_logits_at_an_odd_size(make, monkeypatch, request, tmp_path):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {})  # float32 is exact.
    graphs = {}

    def traced_once(stage):  # Every copy of a stage has the same function.
        key = sum(isinstance(m, torch.nn.modules.conv._ConvNd) for m in stage.modules())
        if key not in graphs:
            graphs[key] = graph_for_any_size(stage)
        return graphs[key]

    for module in (openvino_engine, onnx_file):
        monkeypatch.setattr(module, "graph_for_any_size", traced_once)
    network = make()
    image = sample(network)
    network(image)  # Gives batch norm something to fold.
    axes = image.ndim - 2
    inferer = TiledInferer(roi_size=[128] * axes, overlap=[0] * axes, blend=axes == 3)
    odd = image[:1, :, 1:, 3:]
    engines = ("plain", choose_engine("auto", CPU))
    networks = [accelerate(network, engine, CPU) for engine in engines]
    used = {module.name for module in networks[1].modules() if isinstance(module, Engine)}
    assert used == {"torch" if "MobileViT" in request.node.name else engines[1]}
    plain, fast = (inferer(odd, each) for each in networks)
    assert plain.shape == (1, 2, *odd.shape[2:])
    torch.testing.assert_close(fast, plain, atol=1e-3, rtol=1e-3)

    with recording_ranges(network.eval()) as ranges:
        network(image)
    quick = inferer(odd, accelerate(network, engines[1], CPU, ranges))
    assert (quick - fast).abs().max() > 0 or used == {"torch"} or isinstance(network, Cascade)
    assert (quick - plain).abs().mean() < 0.2 * plain.abs().mean()

    # Writing compares the file with PyTorch, at another size where it can.
    sizes = onnx_file.write_onnx(network, tmp_path / "model.onnx", {"roi_size": [64, 64]})
    assert sizes.startswith("only" if "MobileViT" in request.node.name else "any batch")
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


class Digamma(torch.nn.Conv2d):
    def forward(self, image):
        return super().forward(image).digamma()


@pytest.mark.parametrize(
    "network", [lambda: Digamma(3, 1, 1), lambda: on_encoder("tf_mobilenetv3_small_minimal_100")]
)
def test_a_network_that_openvino_cannot_take_runs_on_torch(network):
    assert accelerate(network(), "openvino", CPU).name == "torch"


@pytest.mark.parametrize("encoder", ["convnext_atto", "vgg11", "mobilenetv3_small_050"])
def test_the_lean_2d_unet_takes_encoders_that_start_at_other_sizes(encoder):
    network = LeanUNet2D(encoder=encoder, decoder_channels=(8,) * 4)
    assert network(torch.rand(2, 3, 32, 48)).shape == (2, 1, 32, 48)


@torch.no_grad()
def test_one_small_volume_gets_pytorchs_own_logits():
    network = NETWORKS["thick slices"]().eval()
    image = sample(network, 1)
    torch.testing.assert_close(accelerate(network, "plain", CPU)(image), network(image))
