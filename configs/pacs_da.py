"""PACS multi-source adaptation, ResNet-18.

Bucci et al., Table VII.

    ssl-da train --workdir W --config pacs_da:rotation \\
        --config.data.root=DIR --config.data.target=sketch
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes
from ssl_da.config.paper_results import create_results_table

# Target accuracy in percent, by variant and task.
PAPER_RESULTS = create_results_table(
    tasks=("art_painting", "cartoon", "photo", "sketch", "mean"),
    accuracies={
        "deepall": (77.83, 74.26, 95.71, 65.81, 78.40),
        "jigsaw": (84.49, 82.07, 97.98, 79.86, 86.10),
        "rotation": (89.97, 82.60, 98.07, 82.00, 88.16),
        "jigsaw_rotation": (89.67, 82.87, 98.17, 83.93, 88.66),
        "jigsaw_target_0.1": (85.40, 81.49, 98.35, 76.93, 85.54),
        "jigsaw_target_0.3": (85.92, 81.61, 98.04, 79.74, 86.33),
        "jigsaw_target_0.5": (87.01, 81.25, 98.00, 78.87, 86.28),
        "jigsaw_target_0.9": (84.21, 80.38, 97.86, 76.64, 84.77),
        # The paper prints 89.73 for photo, but the row's mean implies 98.04.
        "rotation_target_0.1": (89.27, 81.30, 98.04, 82.23, 87.71),
        "rotation_target_0.3": (88.73, 82.20, 98.27, 81.47, 87.67),
        "rotation_target_0.5": (89.83, 80.10, 98.00, 81.13, 87.27),
        "rotation_target_0.9": (89.17, 81.47, 97.87, 82.73, 87.81),
        "no_target": (81.07, 73.97, 95.93, 74.67, 81.41),
        "no_target_tasks": (82.80, 77.23, 97.17, 77.70, 83.73),
        "no_entropy": (84.67, 78.63, 97.27, 80.37, 85.23),
    },
)

_TARGET_WEIGHTS = {
    f"{pretext_task}_target_{weight}": (pretext_task, weight)
    for pretext_task in ("jigsaw", "rotation")
    for weight in (0.1, 0.3, 0.5, 0.9)
}
VARIANTS = {
    "deepall": "source only",
    "jigsaw": "jigsaw and target entropy",
    "rotation": "rotation and target entropy",
    "jigsaw_rotation": "jigsaw, rotation and target entropy",
    **{
        name: f"{pretext_task} with weight {weight} on the target"
        for name, (pretext_task, weight) in _TARGET_WEIGHTS.items()
    },
    "no_target": "jigsaw and rotation on the sources only",
    "no_target_tasks": "jigsaw and rotation on the sources, entropy on the target",
    "no_entropy": "jigsaw and rotation on the sources and the target, no entropy",
    **best.VARIANTS,
}
_PRETEXT_SETTINGS = {
    "jigsaw": {"beta": 0.8, "jigsaw": 0.7},
    "rotation": {"beta": 0.4, "rotation": 0.8},
    "jigsaw_rotation": {"beta": 0.8, "jigsaw": 0.2, "rotation": 0.8},
}


def get_config(variant: str = "rotation") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("rotation"))
    if variant == "no_target":
        return recipes.create_generalization_config("pacs", _PRETEXT_SETTINGS["jigsaw_rotation"])
    if variant in _TARGET_WEIGHTS:
        pretext_task, weight = _TARGET_WEIGHTS[variant]
        config = get_config(pretext_task)
        config.loss[pretext_task].target_weight = weight
        return config
    base_variant = "jigsaw_rotation" if variant in ("no_target_tasks", "no_entropy") else variant
    config = recipes.create_adaptation_config("pacs", _PRETEXT_SETTINGS.get(base_variant))
    if variant == "no_target_tasks":
        config.loss.jigsaw.target_weight = 0.0
        config.loss.rotation.target_weight = 0.0
    if variant == "no_entropy":
        config.loss.entropy.weight = 0.0
    return config
