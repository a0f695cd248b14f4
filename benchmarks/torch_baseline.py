"""PyTorch implementation of the rotation recipe, with torchvision's models and transforms.

The eager baseline runs in float32. The tuned baseline adds channels-last tensors, bfloat16
autocast where the hardware supports it and, optionally, `torch.compile`.
"""

import csv
import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torchvision
from ml_collections import ConfigDict
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

from benchmarks.workload import Workload
from ssl_da.data.domain import Domain

IMAGENET_NORMALIZATION = transforms.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Emulated bfloat16 would make the tuned baseline slower.
_HAS_BFLOAT16 = _DEVICE == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)
_INFERENCE_BATCH_SIZE = 256 if _DEVICE == "cuda" else 32
_ROTATION_COUNT = 4
_GRID_SIZE = 3
_DIGITS_FEATURE_SIZE = 1024
_DINOV2_FEATURE_SIZE = 768
_SAMPLER_LENGTH = 10**8  # More than any benchmark reads, so the loader never restarts.
_PREFETCHED_BATCHES_PER_WORKER = 3

type Batch = list[Tensor]
"""Images, float32 `[N, 3, H, W]`; class labels, int64 `[N]`; rotation labels, int64 `[N]`."""


class Dinov2(nn.Module):
    """The pretrained DINOv2-small backbone of transformers."""

    def __init__(self) -> None:
        import transformers  # The import takes seconds, so the other backbones skip it.

        super().__init__()
        self.model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")

    def forward(self, images: Tensor) -> Tensor:
        """Maps images `[N, 3, H, W]` to the class token and the mean patch token, `[N, 768]`."""
        tokens = self.model(images).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)


def _create_backbone(name: str) -> tuple[nn.Module, int]:
    """Returns the backbone and the size of its features."""
    if name == "digits":
        network = nn.Sequential(
            nn.Conv2d(3, 64, kernel_size=5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(64, 128, kernel_size=5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(128 * 5 * 5, _DIGITS_FEATURE_SIZE),
            nn.ReLU(),
            nn.Linear(_DIGITS_FEATURE_SIZE, _DIGITS_FEATURE_SIZE),
            nn.ReLU(),
        )
        return network, _DIGITS_FEATURE_SIZE
    if name == "dinov2_small":
        return Dinov2(), _DINOV2_FEATURE_SIZE
    resnet = torchvision.models.get_model(name)
    feature_size = resnet.fc.in_features
    resnet.fc = nn.Identity()
    return resnet, feature_size


class _RotationClassifier(nn.Module):
    """A backbone with a class head and a rotation head."""

    def __init__(self, backbone: str, class_count: int) -> None:
        super().__init__()
        self.backbone, feature_size = _create_backbone(backbone)
        self.class_head = nn.Linear(feature_size, class_count)
        self.rotation_head = nn.Linear(feature_size, _ROTATION_COUNT)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns float32 class logits `[N, class_count]` and rotation logits `[N, 4]`."""
        features = self.backbone(images)
        return self.class_head(features).float(), self.rotation_head(features).float()


class _RotationDataset(Dataset):
    """Decodes, augments and rotates the images of several domains."""

    def __init__(self, domains: Sequence[Domain], config: ConfigDict) -> None:
        self.paths = [path for domain in domains for path in domain.get_image_names()]
        label_names = [str(label) for domain in domains for label in domain.labels]
        self.class_names = sorted(set(label_names))
        self.labels = [self.class_names.index(name) for name in label_names]
        augment = config.augment
        image_size = config.data.image_size
        self.skip_rotation_probability = augment.beta
        self.grey_tile_probability = augment.grey_tile
        if augment.min_area < 1:
            operations = [
                transforms.RandomResizedCrop(image_size, scale=(augment.min_area, 1)),
                transforms.RandomHorizontalFlip(augment.flip),
                transforms.ColorJitter(
                    brightness=augment.jitter,
                    contrast=augment.jitter,
                    saturation=augment.jitter,
                    hue=augment.jitter,
                ),
            ]
        else:
            operations = [transforms.Resize((image_size, image_size))]
        self.transform = transforms.Compose([*operations, transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int, int]:
        """Returns an image `[3, H, W]`, its class label and its number of quarter turns."""
        image = self.transform(Image.open(self.paths[index]).convert("RGB"))
        tile_size = image.shape[-1] // _GRID_SIZE
        offsets = range(0, _GRID_SIZE * tile_size, tile_size)
        for top, left in itertools.product(offsets, repeat=2):
            if random.random() < self.grey_tile_probability:
                tile = image[:, top : top + tile_size, left : left + tile_size]
                tile[:] = transforms.functional.rgb_to_grayscale(tile)
        if random.random() < self.skip_rotation_probability:
            rotation_label = 0
        else:
            rotation_label = random.randrange(_ROTATION_COUNT)
        image = torch.rot90(IMAGENET_NORMALIZATION(image), rotation_label, dims=(1, 2))
        return image, self.labels[index], rotation_label


def _iterate_batches(dataset: Dataset, batch_size: int, worker_count: int) -> Iterator[Batch]:
    loader = DataLoader(
        dataset,
        batch_size=batch_size,
        sampler=RandomSampler(dataset, num_samples=_SAMPLER_LENGTH),
        num_workers=worker_count,
        pin_memory=_DEVICE == "cuda",
    )
    return iter(loader)


def _get_memory_format(is_tuned: bool) -> torch.memory_format:
    return torch.channels_last if is_tuned else torch.contiguous_format


def _create_autocast_context(is_tuned: bool) -> torch.autocast:
    return torch.autocast(_DEVICE, torch.bfloat16, enabled=is_tuned and _HAS_BFLOAT16)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def _create_optimizer(model: nn.Module, config: ConfigDict) -> torch.optim.Optimizer:
    options = {"lr": config.train.learning_rate, "weight_decay": config.train.weight_decay}
    if config.train.optimizer == "adam":
        return torch.optim.Adam(model.parameters(), **options)
    return torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True, **options)


def _create_train_step(
    config: ConfigDict, class_count: int, *, is_tuned: bool, use_compile: bool
) -> Callable[[Sequence[Batch]], None]:
    """Returns a function that takes one batch per stream, the source's first."""
    memory_format = _get_memory_format(is_tuned)
    model: Any = _RotationClassifier(config.model.backbone, class_count)
    model = model.to(_DEVICE, memory_format=memory_format)
    optimizer = _create_optimizer(model, config)
    apply_model = torch.compile(model) if use_compile else model
    rotation_weight = config.loss.rotation.source_weight

    def compute_loss(batch: Batch, is_labelled: bool) -> Tensor:
        images, labels, rotation_labels = (x.to(_DEVICE, non_blocking=True) for x in batch)
        with _create_autocast_context(is_tuned):
            logits, rotation_logits = apply_model(images.contiguous(memory_format=memory_format))
        if is_labelled:
            example_losses = functional.cross_entropy(logits, labels, reduction="none")
        else:
            negative_entropy = (logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)
            example_losses = -config.loss.entropy.weight * negative_entropy
        class_loss = _compute_masked_mean(example_losses, rotation_labels == 0)
        rotation_loss = functional.cross_entropy(rotation_logits, rotation_labels)
        return class_loss + rotation_weight * rotation_loss

    def run_train_step(batches: Sequence[Batch]) -> None:
        optimizer.zero_grad()
        losses = [compute_loss(batch, is_labelled=i == 0) for i, batch in enumerate(batches)]
        torch.stack(losses).sum().backward()
        optimizer.step()

    return run_train_step


def _get_synchronized_time() -> float:
    """Returns `time.perf_counter()` once the queued GPU operations have finished."""
    if _DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_training_rate(
    workload: Workload, *, is_tuned: bool, use_compile: bool, worker_count: int, repeat_batch: bool
) -> float:
    """Measures the training throughput.

    Args:
      workload: Workload to time.
      is_tuned: Whether to use channels-last tensors and bfloat16 autocast.
      use_compile: Whether to apply `torch.compile` to the model.
      worker_count: Number of loader processes per stream.
      repeat_batch: Whether to repeat one batch that is already on the device, which excludes
        loading and augmentation from the measurement.

    Returns:
      Images per second, over all streams.
    """
    torch.backends.cudnn.benchmark = True
    config = workload.create_config()
    sources, target = workload.open_domains()
    datasets = [_RotationDataset(sources, config)]
    if workload.setting == "da":
        datasets.append(_RotationDataset([target], config))
    run_train_step = _create_train_step(
        config, len(datasets[0].class_names), is_tuned=is_tuned, use_compile=use_compile
    )
    streams = [_iterate_batches(dataset, workload.batch_size, worker_count) for dataset in datasets]
    step_inputs: Iterator[Sequence[Batch]] = zip(*streams, strict=True)
    if repeat_batch:
        device_batches = [[x.to(_DEVICE) for x in batch] for batch in next(step_inputs)]
        step_inputs = itertools.repeat(device_batches)

    # `torch.compile` needs one more step to reach its steady state.
    warm_up_step_count = workload.WARM_UP_STEPS + 1
    if _DEVICE == "cuda":
        # On a GPU the loader is the bottleneck, so drain the batches prefetched during start-up.
        warm_up_step_count += _PREFETCHED_BATCHES_PER_WORKER * worker_count
    for _ in range(warm_up_step_count):
        run_train_step(next(step_inputs))
    start_time = _get_synchronized_time()
    for _ in range(workload.step_count):
        run_train_step(next(step_inputs))
    return workload.step_count * workload.images_per_step / (_get_synchronized_time() - start_time)


def predict_directory(
    *,
    image_directory: str,
    output_path: str,
    backbone: str,
    image_size: int,
    is_tuned: bool,
    worker_count: int,
) -> None:
    """Classifies the images of a directory with an untrained head, and prints the accuracy.

    Args:
      image_directory: Directory with one subdirectory per class.
      output_path: CSV file to write, with the path, class index and confidence of each image.
      backbone: "digits", "dinov2_small" or the name of a torchvision ResNet.
      image_size: Side of the input images, in pixels.
      is_tuned: Whether to use channels-last tensors and bfloat16 autocast.
      worker_count: Number of loader processes.
    """
    transform = transforms.Compose(
        [transforms.Resize((image_size, image_size)), transforms.ToTensor(), IMAGENET_NORMALIZATION]
    )
    dataset = torchvision.datasets.ImageFolder(image_directory, transform)
    memory_format = _get_memory_format(is_tuned)
    model: Any = _RotationClassifier(backbone, len(dataset.classes))
    model = model.to(_DEVICE, memory_format=memory_format).eval()
    loader = DataLoader(dataset, batch_size=_INFERENCE_BATCH_SIZE, num_workers=worker_count)
    batch_logits = []
    with torch.inference_mode(), _create_autocast_context(is_tuned):
        for images, _ in loader:
            logits, _ = model(images.to(_DEVICE, memory_format=memory_format))
            batch_logits.append(logits)
    confidences, predictions = torch.cat(batch_logits).softmax(dim=1).cpu().max(dim=1)
    paths = [path for path, _ in dataset.samples]
    rows = zip(paths, predictions.tolist(), confidences.tolist(), strict=True)
    with Path(output_path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    print((predictions == torch.tensor(dataset.targets)).float().mean().item())


def describe_runtime() -> dict[str, str]:
    """Returns PyTorch's `device` ("cuda" or "cpu") and `version`."""
    return {"device": _DEVICE, "version": torch.__version__}
