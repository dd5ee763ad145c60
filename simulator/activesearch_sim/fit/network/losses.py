"""The training objective: Poisson likelihoods for the rates, and retrieval for the embedding."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from .crops import GROUP_COUNT
from .model import CELL_PX, CLASS_COUNT, EMBEDDING_SIZE, GENERAL_CLASS, RATE_CHANNELS, SIZE_COUNT, SMALLEST_PX

_GENERAL_WEIGHT, _EMBEDDING_WEIGHT, _SYNTHETIC_WEIGHT = 0.7, 0.9, 0.4
_QUERY_COUNT, _MIN_PAIR_DISTANCE_PX = 24, 20
_PRIOR_EXPONENT, _SIMILARITY_AMPLITUDE = 0.6, 6.0


def compute_loss(outputs: Any, targets: Any, ignored: Any, class_weights: Any) -> Any:
    """The mean loss of a batch. The last three parameters are the batched fields of `Crop`."""
    outputs = outputs.float()
    log_rates = outputs[:, :RATE_CHANNELS].clamp(max=5).unflatten(1, (CLASS_COUNT, SIZE_COUNT))
    rate_loss = _compute_rate_loss(log_rates, targets, ignored, class_weights)
    log_prior = _PRIOR_EXPONENT * log_rates[:, GENERAL_CLASS].detach().logsumexp(1, keepdim=True)
    return rate_loss + _EMBEDDING_WEIGHT * _compute_embedding_loss(
        outputs[:, RATE_CHANNELS:], log_prior, targets
    )


def _sample_at_targets(maps: Any, targets: Any) -> Any:
    """Bilinear samples, shaped (batch, targets, channels)."""
    height, width = (side * CELL_PX for side in maps.shape[2:])
    grid = torch.stack([targets[..., 0] / width, targets[..., 1] / height], 2)[:, :, None] * 2 - 1
    return functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)[..., 0].mT


def _compute_rate_loss(log_rates: Any, targets: Any, ignored: Any, class_weights: Any) -> Any:
    """Each term is divided by the root of its target count, so that crowded crops do not dominate."""
    size, group, weight = targets[..., 2:].unbind(2)
    size_index = (2 * torch.log2(size.clamp(min=1) / SMALLEST_PX)).clamp(0, SIZE_COUNT - 1)
    size_shares = (1 - (size_index[..., None] - torch.arange(SIZE_COUNT, device=size.device)).abs()).relu()
    sampled = _sample_at_targets(log_rates.flatten(1, 2), targets).unflatten(2, (CLASS_COUNT, SIZE_COUNT))
    at_targets = (sampled * size_shares[:, :, None]).sum(3)
    membership = (group[..., None] == torch.arange(GROUP_COUNT, device=group.device)) * weight[..., None]
    counts = membership.sum(1)
    expected = (log_rates.exp().sum(2) * (1 - ignored[:, None])).sum((2, 3))

    named = slice(GENERAL_CLASS)
    named_loss = expected[:, named] - (at_targets[..., named] * membership[..., named]).sum(1)
    named_loss = (named_loss * class_weights / (counts[:, named] + 4).sqrt()).sum(1)
    balanced = (membership * (2 / (counts + 3).sqrt())[:, None]).sum(2)
    balanced = balanced * torch.where(group > GENERAL_CLASS, _SYNTHETIC_WEIGHT, 1.0)
    general_loss = expected[:, GENERAL_CLASS] - (at_targets[..., GENERAL_CLASS] * balanced).sum(1)
    return (named_loss + _GENERAL_WEIGHT * general_loss / (balanced.sum(1) + 4).sqrt()).mean()


def _compute_similarity(first: Any, second: Any) -> Any:
    distances = first.square().sum(2)[..., None] + second.square().sum(2)[:, None] - 2 * first @ second.mT
    return _SIMILARITY_AMPLITUDE * torch.exp(-0.5 * distances / EMBEDDING_SIZE)


def _compute_embedding_loss(embedding: Any, log_prior: Any, targets: Any) -> Any:
    """The negative log likelihood of a group's other targets, after a VSLE update on one of them."""
    x, y, _, group, weight = targets.unbind(2)
    at_targets = _sample_at_targets(embedding, targets)
    queries = at_targets[:, :_QUERY_COUNT]
    log_total = (log_prior.flatten(2) + _compute_similarity(queries, embedding.flatten(2).mT)).logsumexp(2)
    log_shares = _sample_at_targets(log_prior, targets).mT + _compute_similarity(queries, at_targets)

    def compute_differences(values: Any) -> Any:
        return (values[:, :_QUERY_COUNT, None] - values[:, None]).abs()

    is_pair = (compute_differences(group) == 0) & (weight[:, :_QUERY_COUNT, None] * weight[:, None] > 0)
    is_pair &= compute_differences(x) + compute_differences(y) > _MIN_PAIR_DISTANCE_PX
    pair_counts = is_pair.sum(2, keepdim=True)
    pair_weights = is_pair / pair_counts.clamp(min=1) / (pair_counts + 1).sqrt()
    return ((log_total[..., None] - log_shares) * pair_weights).sum() / pair_weights.sum().clamp(min=1)
