"""Architectures and losses. A network's `size_multiple` divides each side of what it is given."""

from oncoseg.networks.adapters import SliceBySlice, Windowed
from oncoseg.networks.cascade import Cascade
from oncoseg.networks.encoder_decoder import EncoderDecoder, HRNetSeg
from oncoseg.networks.lean import LeanUNet, MarkedUNet, lean_unet
from oncoseg.networks.lean_2d import LeanUNet2D
from oncoseg.networks.losses import TverskyCrossEntropyLoss
from oncoseg.networks.muon import Muon
from oncoseg.networks.nuclei_networks import NestedUNet, PlainCNN, PlainUNet, WUNet
from oncoseg.networks.published_unet import PublishedUNet
