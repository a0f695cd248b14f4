"""Office-Home single-source adaptation, ResNet-50.

Bucci et al., Table VI.

    ssl-da train --workdir W --config office_home_da:rotation \\
        --config.data.root=DIR --config.data.sources=art --config.data.target=clipart
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes
from ssl_da.config.paper_results import create_results_table

# Target accuracy in percent, by variant and task.
PAPER_RESULTS = create_results_table(
    tasks=(
        "art>clipart", "art>product", "art>real_world",
        "clipart>art", "clipart>product", "clipart>real_world",
        "product>art", "product>clipart", "product>real_world",
        "real_world>art", "real_world>clipart", "real_world>product",
        "mean",
    ),
    accuracies={
        "deepall": (
            48.30, 59.80, 68.40, 54.70, 62.40, 65.10,
            53.70, 46.70, 73.70, 66.80, 54.10, 77.30,
            60.91,
        ),
        "jigsaw": (
            47.70, 58.80, 67.90, 57.20, 64.30, 66.10,
            56.20, 50.80, 75.10, 67.90, 55.60, 78.40,
            62.17,
        ),
        "jigsaw_target_only": (
            47.33, 58.07, 67.70, 57.77, 63.47, 65.70,
            56.43, 50.13, 74.70, 68.40, 55.77, 79.23,
            62.06,
        ),
        "rotation": (
            49.00, 59.20, 67.40, 56.90, 64.10, 65.60,
            56.60, 52.90, 74.70, 68.70, 57.90, 78.60,
            62.64,
        ),
        "rotation_target_only": (
            48.83, 56.67, 67.50, 57.47, 63.90, 65.47,
            56.33, 52.23, 74.33, 68.97, 57.53, 78.20,
            62.29,
        ),
    },
)  # fmt: skip

VARIANTS = {
    "deepall": "source only",
    "jigsaw": "jigsaw and target entropy",
    "rotation": "rotation and target entropy",
    "jigsaw_target_only": "jigsaw and entropy on the target only",
    "rotation_target_only": "rotation and entropy on the target only",
    **best.VARIANTS,
}
_PRETEXT_SETTINGS = {
    "jigsaw": {"beta": 0.8, "jigsaw": 0.7},
    "rotation": {"beta": 0.6, "rotation": 0.8},
}


def get_config(variant: str = "rotation") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("rotation"))
    pretext_task = variant.removesuffix("_target_only")
    config = recipes.create_adaptation_config(
        "office_home_pairs", _PRETEXT_SETTINGS.get(pretext_task)
    )
    config.model.backbone = "resnet50"
    if variant.endswith("_target_only"):
        config.loss[pretext_task].streams = ("target",)
        del config.loss[pretext_task].source_weight
    return config
