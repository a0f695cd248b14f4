"""VLCS domain generalization, AlexNet.

Bucci et al., Table III.

    ssl-da train --workdir W --config vlcs_dg:rotation \\
        --config.data.root=DIR --config.data.target=sun --config.model.pretrained=FILE
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes
from ssl_da.config.paper_results import create_results_table

# Target accuracy in percent, by variant and task.
PAPER_RESULTS = create_results_table(
    tasks=("caltech", "labelme", "pascal", "sun", "mean"),
    accuracies={
        "deepall": (96.15, 59.05, 70.84, 63.92, 72.49),
        "jigsaw": (96.46, 59.51, 72.95, 64.40, 73.33),
        "rotation": (97.30, 60.30, 71.93, 65.97, 73.88),
        "jigsaw_rotation": (96.30, 59.20, 70.73, 66.37, 73.15),
    },
)

VARIANTS = recipes.GENERALIZATION_VARIANTS | best.VARIANTS
_PRETEXT_SETTINGS = {
    "jigsaw": {"beta": 0.8, "jigsaw": 0.5},
    "rotation": {"beta": 0.6, "rotation": 0.9},
    "jigsaw_rotation": {"beta": 0.7, "jigsaw": 0.9, "rotation": 0.5},
}


def get_config(variant: str = "rotation") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("rotation"))
    config = recipes.create_generalization_config("vlcs", _PRETEXT_SETTINGS.get(variant))
    recipes.set_caffe_backbone(config)
    return config
