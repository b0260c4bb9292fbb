"""The GEM loss (equations 19-23 and Algorithm 1), for use in any training loop. Imports only torch."""

import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from gemtheory.errors import InputError


def penalty_terms(losses: Tensor, batch_mean: Tensor, lam: float, beta: float) -> Tensor:
    """Each example's share of the penalty: λℓ² + βμ(2ℓ − μ), where μ is the mean of ℓ over the whole batch.

    Their mean is λ·mean(ℓ²) + βμ². Its gradient is right even when μ is a constant, so the examples may be spread
    over ranks or micro-batches.
    """
    return lam * losses.square() + beta * batch_mean * (2 * losses - batch_mean)


def at_least_float32(values: Tensor) -> Tensor:
    """Half precision overflows on the square of any loss above 255."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def gem_penalty(
    losses: Tensor,
    lam: float = 0.005,
    beta: float = 0.05,
    *,
    batch_mean: Tensor | float | None = None,
    sync: bool = True,
) -> Tensor:
    """GEM's penalty, λ·mean(ℓ²) + β·mean(ℓ)², to add to any loss.

    Parameters
    ----------
    losses
        Each example's loss ℓ, in any shape.
    lam, beta
        The weights λ and β.
    batch_mean
        The mean of ℓ over the whole batch, when `losses` is one micro-batch of it.
    sync
        Whether a call that needs gradients averages over all ranks of an initialised process group.

    Returns
    -------
    torch.Tensor
        One number.

    Examples
    --------
    >>> gt.gem_penalty(torch.tensor([1.0, 3.0]), lam=1, beta=10)
    tensor(45.)
    """
    _check_weights(lam, beta)
    if losses.ndim == 0:
        raise InputError("gem_penalty needs one loss for each example, not their mean; use reduction='none'")
    losses = at_least_float32(losses)
    return _penalty(losses, torch.ones_like(losses), lam, beta, batch_mean, sync)


class GEMLoss(nn.Module):
    """Cross-entropy + λ·mean(ℓ²) + β·mean(ℓ)², in place of `nn.CrossEntropyLoss`.

    ℓ is each example's negative log-likelihood under `logits`, or under `shifted_logits` if the call gives those.

    Parameters
    ----------
    lam, beta
        The weights λ and β.
    label_smoothing, weight
        As in `nn.CrossEntropyLoss`. They act on the first term only.
    ignore_index
        Examples with this label leave every mean.
    sync
        As in `gem_penalty`.

    Examples
    --------
    >>> gt.GEMLoss(lam=1, beta=0)(torch.zeros(4, 2), torch.tensor([0, 1, 1, 0]))  # ln 2 + (ln 2)²
    tensor(1.1736)
    """

    weight: Tensor | None

    def __init__(
        self,
        lam: float = 0.005,
        beta: float = 0.05,
        label_smoothing: float = 0.0,
        ignore_index: int = -100,
        weight: Tensor | None = None,
        *,
        sync: bool = True,
    ) -> None:
        super().__init__()
        _check_weights(lam, beta)
        if not 0 <= label_smoothing <= 1:
            raise InputError(f"label_smoothing must be between 0 and 1, not {label_smoothing}")
        self.lam, self.beta, self.label_smoothing = lam, beta, label_smoothing
        self.ignore_index, self.sync = ignore_index, sync
        self.register_buffer("weight", None if weight is None else torch.as_tensor(weight))

    def forward(
        self,
        logits: Tensor,
        target: Tensor,
        shifted_logits: Tensor | None = None,
        *,
        batch_mean: Tensor | float | None = None,
    ) -> Tensor:
        """Logits are [B, C, …] or [C]; the target holds class indices [B, …] or probabilities [B, C, …]."""
        if shifted_logits is not None and shifted_logits.shape != logits.shape:
            raise InputError(f"shifted_logits is {tuple(shifted_logits.shape)}, but logits is {tuple(logits.shape)}")
        logits = at_least_float32(logits)
        target = _checked_target(target, logits)
        weight = None if self.weight is None else self.weight.to(logits)
        soft = target.is_floating_point()

        plain = self._losses(logits if shifted_logits is None else at_least_float32(shifted_logits), target)
        counted = torch.ones_like(plain) if soft else (target != self.ignore_index).to(plain.dtype)
        if shifted_logits is None and weight is None and not self.label_smoothing:
            first = plain
        else:
            first = self._losses(logits, target, weight, self.label_smoothing)
        divisors = counted if soft or weight is None else counted * weight[target * counted.long()]
        return _mean(first, divisors, self.sync) + _penalty(plain, counted, self.lam, self.beta, batch_mean, self.sync)

    def _losses(self, logits: Tensor, target: Tensor, weight: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
        ignored = -100 if target.is_floating_point() else self.ignore_index  # torch takes no other for soft targets
        return F.cross_entropy(
            logits, target, weight, ignore_index=ignored, reduction="none", label_smoothing=smoothing
        )

    def extra_repr(self) -> str:
        return f"lam={self.lam}, beta={self.beta}, label_smoothing={self.label_smoothing}"


def _checked_target(target: Tensor, logits: Tensor) -> Tensor:
    if target.is_floating_point() and target.shape == logits.shape:
        return target.to(logits.dtype)
    indices_shape = logits.shape[:1] + logits.shape[2:] if logits.ndim > 1 else torch.Size()
    if target.is_floating_point() or target.shape != indices_shape:
        raise InputError(
            f"the target must be integer class indices of shape {tuple(indices_shape)} or probabilities of shape "
            f"{tuple(logits.shape)}, not {target.dtype} of shape {tuple(target.shape)}"
        )
    return target.long()


def _check_weights(lam: float, beta: float) -> None:
    if not (0 <= lam < math.inf and 0 <= beta < math.inf):
        raise InputError(f"lam and beta must be finite and not negative, not {lam} and {beta}")


def _penalty(
    losses: Tensor, counted: Tensor, lam: float, beta: float, batch_mean: Tensor | float | None, sync: bool
) -> Tensor:
    mean = _mean(losses, counted, sync) if batch_mean is None else torch.as_tensor(batch_mean).to(losses)
    if batch_mean is not None or _spans_ranks(losses, sync):  # paths through the mean cancel only over the whole batch
        mean = mean.detach()
    return _mean(penalty_terms(losses, mean, lam, beta) * counted, counted, sync)


def _spans_ranks(values: Tensor, sync: bool) -> bool:
    # Evaluation often runs on one rank alone, where a collective would wait for ever.
    return sync and values.requires_grad and dist.is_available() and dist.is_initialized()


def _mean(values: Tensor, divisors: Tensor, sync: bool) -> Tensor:
    """Σ values / Σ divisors, and a differentiable zero when nothing counts."""
    total, count = values.sum(), divisors.sum()
    if _spans_ranks(values, sync):
        sums = torch.stack([total.detach(), count])
        dist.all_reduce(sums)
        # DDP averages the ranks' gradients, so each rank's own part is scaled up to match.
        total, count = sums[0] + dist.get_world_size() * (total - total.detach()), sums[1]
    return total / torch.where(count > 0, count, 1)
