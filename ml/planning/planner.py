"""The four networks and their uncertainty, as one set of weights."""

from functools import lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from ml.planning.layout import SHIPPED
from ml.planning.networks import AutoDecoder, DepthEncoder, IsocenterNet, LungTopNet
from ml.planning.outline import TERMS
from ml.planning.uncertainty import Uncertainty
from ml.types import UnusableInput


class Planner(nn.Module):
    outline: Tensor  # the coefficients of the linear estimate, or zeros before any real chest

    def __init__(self) -> None:
        super().__init__()
        self.decoder = AutoDecoder()
        self.encoder = DepthEncoder()
        self.lung_top = LungTopNet()
        self.isocenter = IsocenterNet()
        self.uncertainty = Uncertainty()
        self.register_buffer("outline", torch.zeros(TERMS, 3))
        self.eval()

    def to_bytes(self) -> bytes:
        return save({name: _stored(values) for name, values in self.state_dict().items()})


def _stored(values: Tensor) -> Tensor:
    """The large arrays in half precision, which halves the file."""
    return (values.half() if values.numel() > 500 else values).contiguous()


def load_planner(content: bytes) -> Planner:
    # These networks are so small that threads only wait for each other.
    torch.set_num_threads(1)
    planner = Planner()
    try:
        planner.load_state_dict(load(content))
    except (SafetensorError, RuntimeError) as error:
        raise UnusableInput("These are not the weights of a CTQA planner.") from error
    return planner.requires_grad_(False)


@lru_cache(maxsize=4)
def planner_at(path: Path = SHIPPED) -> Planner:
    return load_planner(path.read_bytes())
