"""Office-Home domain generalization, ResNet-18.

Bucci et al., Table IV.

    ssl-da train --workdir W --config office_home_dg:rotation \\
        --config.data.root=DIR --config.data.target=art
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes
from ssl_da.config.paper_results import create_results_table

# Target accuracy in percent, by variant and task.
PAPER_RESULTS = create_results_table(
    tasks=("art", "clipart", "product", "real_world", "mean"),
    accuracies={
        "deepall": (52.15, 45.86, 70.86, 73.15, 60.51),
        "jigsaw": (53.04, 47.51, 71.47, 72.79, 61.20),
        "rotation": (57.80, 48.73, 72.70, 74.87, 63.53),
        "jigsaw_rotation": (58.33, 49.67, 72.97, 75.27, 64.06),
    },
)

VARIANTS = recipes.GENERALIZATION_VARIANTS | best.VARIANTS
_PRETEXT_SETTINGS = {
    "jigsaw": {"beta": 0.8, "jigsaw": 0.9},
    "rotation": {"beta": 0.4, "rotation": 0.8},
    "jigsaw_rotation": {"beta": 0.9, "jigsaw": 0.4, "rotation": 0.5},
}


def get_config(variant: str = "rotation") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("rotation"))
    return recipes.create_generalization_config("office_home", _PRETEXT_SETTINGS.get(variant))
