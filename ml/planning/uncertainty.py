"""How far a patient's profile may lie from the camera's prediction, and how errors go together.

ln WED = decoder(latent) + rest. The latent vector is Gaussian about the encoder's, and the rest is
a Gaussian process along z for what no latent vector expresses, such as a rib or contrast agent.
"""

import math

import torch
from torch import Tensor, nn

from ml.planning.heights import CELL_MM
from ml.planning.layout import CROP_ROWS, LATENT, ROWS_ABOVE_TOP
from ml.planning.networks import AutoDecoder

_GAIN_ROWS = ROWS_ABOVE_TOP + torch.tensor([2.0, 9.0, 16.0, 23.0])
_L1_STEPS, _L1_DAMPING = 3, 0.85
_L1_SCALE = 0.03  # the miss in ln WED that costs as much as 1 SD of the latent vector


class Uncertainty(nn.Module):
    latent_root: Tensor  # a square root of the covariance of latent vectors about the encoder's
    placing_sd_mm: Tensor  # of the lung top, the isocenter and the lungs' length

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("latent_root", torch.eye(LATENT))
        self.register_buffer("placing_sd_mm", torch.tensor([13.0, 5.0, 25.0]))
        self.log_latent_scale = nn.Parameter(torch.tensor(-0.7))
        # The rest has a slow part, a quick one, and one that swings from rib to rib. Each is mixed
        # across the three profiles, and is stronger in some parts of the chest than in others.
        self.log_lengths_mm = nn.Parameter(torch.tensor([50.0, 10.0, 40.0]).log())
        self.log_rib_spacing_mm = nn.Parameter(torch.tensor(27.0).log())
        sizes = torch.tensor([3.5, 2.0, 1.0])
        self.mixing_percent = nn.Parameter(torch.eye(3) * sizes[:, None, None])
        self.log_gains = nn.Parameter(torch.zeros(3, len(_GAIN_ROWS), 3))
        self.log_noise = nn.Parameter(torch.full((3,), 0.004).log())

    def root(self) -> Tensor:
        return self.latent_root * self.log_latent_scale.exp()

    @torch.no_grad()
    def widen(self, factor: float) -> None:
        """Scale the profiles' SDs alike, which leaves the predictions as they are."""
        self.mixing_percent.mul_(factor)
        self.log_latent_scale.add_(math.log(factor))
        self.log_noise.add_(math.log(factor))

    def _loadings(self, rows: Tensor) -> Tensor:
        """(part, place, profile, source)."""
        nearness = (-(((rows[:, None] - _GAIN_ROWS) / 5) ** 2)).softmax(dim=1)
        return (nearness @ self.log_gains).exp()[..., None] * self.mixing_percent[:, None] / 100

    def rest(self, rows: Tensor, other_rows: Tensor) -> Tensor:
        """Its covariance between two sets of places, each flattened as (place, profile)."""
        apart_mm = (rows[:, None] - other_rows).abs() * CELL_MM
        scaled = 3**0.5 * apart_mm / self.log_lengths_mm.exp()[:, None, None]
        slow, quick, ribs = (1 + scaled) * (-scaled).exp()  # Matérn 3/2
        ribs = ribs * (2 * torch.pi * apart_mm / self.log_rib_spacing_mm.exp()).cos()
        mixed = self._loadings(rows).flatten(1, 2) @ self._loadings(other_rows).flatten(1, 2).mT
        along = torch.stack([slow, quick, ribs]).repeat_interleave(3, dim=2)[:, :, None]
        return (mixed.unflatten(1, (-1, 3)) * along).sum(dim=0).flatten(0, 1)

    def variance(self, rows: Tensor) -> Tensor:
        """Of the rest and the noise together, flattened likewise."""
        return self._loadings(rows).square().sum(dim=(0, 3)).flatten() + self.noise(len(rows))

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
    return (weights @ values.flatten(1)).reshape(-1, *values.shape[2:])


def closest_latent(
    decoder: AutoDecoder,
    prior: Tensor,
    root: Tensor,
    rows: Tensor,
    log_wed: Tensor,
    at_prior: tuple[Tensor, Tensor],
) -> Tensor:
    """The latent vector near `prior` that fits (place, 3) with the least L1 loss.

    Reweighted Gauss-Newton steps do in a few passes what gradient descent needs hundreds for.
    `at_prior` is the decoder linearized there.
    """
    known = ~log_wed.flatten().isnan()
    shift = torch.zeros_like(prior)
    for step in range(_L1_STEPS):
        values, slopes = linearized(decoder, prior + root @ shift) if step else at_prior
        misses = (log_wed.flatten() - at_rows(values, rows))[known]
        slopes = (at_rows(slopes, rows) @ root)[known]
        weighted = slopes.T / (_L1_SCALE * misses.abs().clamp(min=_L1_SCALE))
        precision = weighted @ slopes + torch.eye(len(shift))
        shift = shift + _L1_DAMPING * torch.linalg.solve(precision, weighted @ misses - shift)
    return prior + root @ shift
