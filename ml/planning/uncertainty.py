"""How far a patient's profile may lie from the camera's prediction, and how errors go together.

ln WED = decoder(latent) + rest. The latent vector is Gaussian about the encoder's, and the rest is
a Gaussian process along z for what no latent vector expresses, such as a rib or contrast agent.
"""

import torch
from torch import Tensor, nn

from ml.planning.heights import CELL_MM
from ml.planning.layout import CROP_ROWS, LATENT
from ml.planning.networks import AutoDecoder


class Uncertainty(nn.Module):
    latent_root: Tensor  # a square root of the covariance of latent vectors about the encoder's
    placing_sd_mm: Tensor  # of the lung top, the isocenter and the lungs' length

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("latent_root", torch.eye(LATENT))
        self.register_buffer("placing_sd_mm", torch.tensor([13.0, 5.0, 25.0]))
        self.log_latent_scale = nn.Parameter(torch.zeros(()))
        # The rest has a slow part and a quick one, each mixed across the three profiles.
        self.log_lengths_mm = nn.Parameter(torch.tensor([90.0, 14.0]).log())
        self.mixing_percent = nn.Parameter(torch.eye(3) * torch.tensor([2.5, 1.5])[:, None, None])
        self.log_noise = nn.Parameter(torch.full((3,), 0.006).log())

    def root(self) -> Tensor:
        return self.latent_root * self.log_latent_scale.exp()

    def rest(self, rows: Tensor, other_rows: Tensor) -> Tensor:
        """Its covariance between two sets of places, each flattened as (place, profile)."""
        apart_mm = (rows[:, None] - other_rows).abs() * CELL_MM
        scaled = 3**0.5 * apart_mm / self.log_lengths_mm.exp()[:, None, None]
        matern = (1 + scaled) * (-scaled).exp()
        mixed = self.mixing_percent @ self.mixing_percent.mT / 100**2
        return torch.einsum("kij,kab->iajb", matern, mixed).reshape(3 * len(rows), -1)

    def noise(self, places: int) -> Tensor:
        """Each measured value's own variance. The floor keeps the equations well conditioned."""
        return ((2 * self.log_noise).exp() + 0.002**2).repeat(places)


def linearized(decoder: AutoDecoder, latent: Tensor) -> tuple[Tensor, Tensor]:
    """The profiles (row, 3) and their derivatives (row, 3, latent), from one backward pass."""
    with torch.enable_grad():
        copies = latent.detach().expand(CROP_ROWS, 3, -1).clone().requires_grad_()
        rows = torch.arange(CROP_ROWS, dtype=torch.float32)[:, None].expand(-1, 3)
        values = decoder(copies, rows).diagonal(dim1=1, dim2=2)
        return values.detach(), torch.autograd.grad(values.sum(), copies)[0]


def at_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Interpolate (row, 3, ...) linearly, and flatten it as (place, profile)."""
    weights = (1 - (rows.clamp(0, CROP_ROWS - 1)[:, None] - torch.arange(CROP_ROWS)).abs()).relu()
    return torch.tensordot(weights, values, dims=1).flatten(0, 1)
