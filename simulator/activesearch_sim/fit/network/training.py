"""The optimisation loop of the prior network."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from safetensors.torch import load_file

from .crops import CropDataset
from .job import Job
from .losses import compute_loss
from .model import (
    ENLARGEMENT,
    PriorNetwork,
    normalize_pixels,
)
from .photometric import distort_pixels
from .serialization import assign_weights, load_weights, save_network
from .sources import SourceImage

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_IS_CUDA = DEVICE == "cuda"
_CROP_SIZE = 192, 128
_LEARNING_RATE, _FINE_TUNING_RATE = 1.5e-3, 7e-4
_BACKBONE_RATE_FACTOR, _WEIGHT_DECAY, _WARMUP_SHARE, _MAX_GRADIENT_NORM = 0.25, 0.05, 0.05, 10


def run_job(job: Job) -> None:
    torch.manual_seed(job.seed)
    sources = [SourceImage(record) for record in job.images]
    network = PriorNetwork()
    if job.initial_network:
        load_weights(network, job.initial_network)
    else:
        assign_weights(network.backbone, load_file(job.backbone_weights))
    network.to(DEVICE, memory_format=torch.channels_last)
    _train_network(job, sources, network)
    save_network(network, {"pixels": torch.zeros(1, 3, 96, 144)}, ["outputs", "hidden"], job.output)


def _load_batches(job: Job, sources: Sequence[SourceImage]) -> Iterator[list[Any]]:
    """Batches of the fields of `Crop` on the device, with the pixels distorted and normalised."""
    dataset = CropDataset(sources, _CROP_SIZE, job.steps * job.batch_size, job.seed)
    worker_count = min(os.cpu_count() or 1, 6) if _IS_CUDA else 0
    for batch in torch.utils.data.DataLoader(dataset, job.batch_size, num_workers=worker_count):
        pixels, *labels = (field.to(DEVICE) for field in batch)
        yield [normalize_pixels(distort_pixels(pixels.permute(0, 3, 1, 2) / 255)), *labels]


def _run_network(network: PriorNetwork, pixels: Any) -> Any:
    with torch.autocast(DEVICE, torch.bfloat16, enabled=_IS_CUDA):
        return network(torch.nn.functional.interpolate(pixels, scale_factor=ENLARGEMENT, mode="bilinear"))


def _train_network(job: Job, sources: Sequence[SourceImage], network: PriorNetwork) -> None:
    batches = _load_batches(job, sources)

    def compute_batch_loss() -> Any:
        pixels, *labels = next(batches)
        return compute_loss(_run_network(network, pixels)[0], *labels)

    if job.initial_network:  # Freezing the layers of the highest resolution saves a third of the time.
        backbone = network.backbone
        for layer in backbone.conv_stem, backbone.bn1, *backbone.blocks[:2]:
            layer.requires_grad_(False).eval()
    learning_rate = _FINE_TUNING_RATE if job.initial_network else _LEARNING_RATE
    _minimize_loss(network, compute_batch_loss, job.steps, learning_rate)


def _minimize_loss(
    network: Any, compute_batch_loss: Callable[[], Any], steps: int, learning_rate: float
) -> None:
    """AdamW with linear warm-up and cosine decay. It prints a line of progress per percent."""
    groups: dict[tuple[float, float], list[Any]] = {}
    for name, parameter in network.named_parameters():
        rate = learning_rate * (_BACKBONE_RATE_FACTOR if name.startswith("backbone.") else 1)
        groups.setdefault((rate, _WEIGHT_DECAY * (parameter.ndim > 1)), []).append(parameter)
    options = [{"params": each, "lr": rate, "weight_decay": decay} for (rate, decay), each in groups.items()]
    optimizer = torch.optim.AdamW(options, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min(step / steps / _WARMUP_SHARE + 0.01, 1) * (1 + math.cos(math.pi * step / steps)) / 2,
    )
    losses = []
    for step in range(1, steps + 1):
        loss = compute_batch_loss()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
        if step == steps or len(losses) >= steps / 100:
            if not math.isfinite(mean_loss := float(torch.stack(losses).mean())):
                raise ValueError(f"the loss is {mean_loss} at step {step}")
            print(f"step {step}/{steps}, loss {mean_loss:.2f}", flush=True)
            losses.clear()
