"""The registry of benchmarks. docs/benchmarks.md describes their layouts and protocols."""

import dataclasses

from ssl_da.data.benchmarks import compcars, digits, domainnet, vlcs
from ssl_da.data.benchmarks.benchmark import Benchmark
from ssl_da.errors import create_unknown_name_error

# The classes that Office-31 shares with Caltech-256.
_OFFICE_CALTECH_CLASSES = (
    "back_pack",
    "bike",
    "calculator",
    "headphones",
    "keyboard",
    "laptop_computer",
    "monitor",
    "mouse",
    "mug",
    "projector",
)
_OFFICE31 = Benchmark(
    title="Office-31",
    image_counts={"amazon": 2817, "dslr": 498, "webcam": 795},
    optional_directories=(("office31", "office"), ("original_images", "domain_adaptation_images")),
)
_OFFICE_HOME = Benchmark(
    title="Office-Home",
    image_counts={"art": 2427, "clipart": 4365, "product": 4439, "real_world": 4357},
    optional_directories=(("office_home",), ("OfficeHomeDataset_10072016",)),
)

BENCHMARKS = {
    "pacs": Benchmark(
        title="PACS",
        image_counts={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        optional_directories=(("pacs",), ("images",), ("kfold",)),
    ),
    "vlcs": vlcs.Vlcs(
        title="VLCS",
        image_counts={"caltech": 1415, "labelme": 2656, "pascal": 3376, "sun": 3282},
        optional_directories=(("vlcs",),),
        aliases={"caltech101": "caltech", "voc2007": "pascal", "sun09": "sun"},
    ),
    "office_home": _OFFICE_HOME,
    "office_home_pairs": dataclasses.replace(_OFFICE_HOME, is_single_source=True),
    "office31": _OFFICE31,
    "office31_partial": dataclasses.replace(
        _OFFICE31, is_single_source=True, target_classes=_OFFICE_CALTECH_CLASSES
    ),
    "office_caltech10": Benchmark(
        title="Office-Caltech10",
        image_counts={"amazon": 958, "caltech": 1123, "dslr": 157, "webcam": 295},
        optional_directories=(("office_caltech10", "office_caltech"),),
        aliases={"caltech10": "caltech", "backpack": "back_pack", "laptop": "laptop_computer"},
        classes=_OFFICE_CALTECH_CLASSES,
    ),
    "visda_partial": Benchmark(
        title="VisDA-2017",
        image_counts={"train": 152397, "validation": 55388},
        optional_directories=(("visda2017", "visda17", "visda"),),
        aliases={"synthetic": "train", "real": "validation"},
        fixed_source="train",
        target_classes=("aeroplane", "bicycle", "bus", "car", "horse", "knife"),
    ),
    "domainnet": domainnet.DomainNet(
        title="DomainNet",
        image_counts=dict.fromkeys(domainnet.SPLIT_IMAGE_COUNTS),
        optional_directories=(("domainnet",),),
    ),
    "digits": digits.Digits(
        title="Digits",
        image_counts={"mnist": 10000, "mnist_m": 9001, "svhn": 26032},
        optional_directories=(("mnist_m",),),
        fixed_source="mnist",
    ),
    "compcars": compcars.CompCars(
        title="CompCars",
        image_counts=dict.fromkeys(compcars.DOMAINS),
        optional_directories=(("compcars",), ("data",), ("compcars",)),
        is_single_source=True,
    ),
}


def get_benchmark(name: str) -> Benchmark:
    """Returns the benchmark registered as `name`, or raises `UserError`."""
    if name not in BENCHMARKS:
        raise create_unknown_name_error("benchmark", name, BENCHMARKS)
    return BENCHMARKS[name]
