"""PACS domain generalization.

Bucci et al., Tables I and II and Figures 5 to 8. The backbone is ResNet-18 unless the variant
names another; those require `model.pretrained`.

    ssl-da train --workdir W --config pacs_dg:rotation \\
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
        "jigsaw": (79.28, 75.74, 95.71, 68.31, 79.80),
        "rotation": (81.07, 74.13, 96.10, 76.17, 81.87),
        "jigsaw_rotation": (81.07, 73.97, 95.93, 74.67, 81.41),
        "alexnet_deepall": (66.50, 69.65, 89.68, 61.42, 71.81),
        "alexnet_jigsaw": (67.76, 70.79, 89.64, 64.01, 73.05),
        "alexnet_rotation": (69.43, 69.40, 89.17, 65.20, 73.30),
        "alexnet_jigsaw_rotation": (69.70, 71.00, 89.60, 66.00, 74.08),
        "c_cfn_deepall": (59.69, 59.88, 85.42, 45.66, 62.66),
        "c_cfn_jigsaw": (60.68, 60.55, 82.68, 55.66, 64.89),
    },
)

VARIANTS = {
    **recipes.GENERALIZATION_VARIANTS,
    "jigsaw_control": "shuffled images, but no jigsaw loss",
    "rotation_control": "rotated images, but no rotation loss",
    "alexnet_deepall": "AlexNet, source only",
    "alexnet_jigsaw": "AlexNet, jigsaw",
    "alexnet_rotation": "AlexNet, rotation",
    "alexnet_jigsaw_rotation": "AlexNet, jigsaw and rotation",
    "alexnet_jigsaw_control": "AlexNet, shuffled images, but no jigsaw loss",
    "alexnet_rotation_control": "AlexNet, rotated images, but no rotation loss",
    "alexnet_jigsaw_2x2": "AlexNet, jigsaw on a 2x2 grid",
    "alexnet_jigsaw_4x4": "AlexNet, jigsaw on a 4x4 grid",
    "c_cfn_deepall": "the nine-tile C-CFN, source only",
    "c_cfn_jigsaw": "the nine-tile C-CFN, jigsaw",
    **best.VARIANTS,
}
_PRETEXT_SETTINGS = {
    "jigsaw": {"beta": 0.9, "jigsaw": 0.7},
    "rotation": {"beta": 0.4, "rotation": 0.8},
    "jigsaw_rotation": {"beta": 0.8, "jigsaw": 0.7, "rotation": 0.7},
    "jigsaw_control": {"beta": 0.9, "jigsaw": 0.0},
    "rotation_control": {"beta": 0.4, "rotation": 0.0},
    "alexnet_jigsaw": {"beta": 0.6, "jigsaw": 0.9},
    "alexnet_rotation": {"beta": 0.4, "rotation": 0.4},
    "alexnet_jigsaw_rotation": {"beta": 0.4, "jigsaw": 0.9, "rotation": 0.9},
    "alexnet_jigsaw_control": {"beta": 0.6, "jigsaw": 0.0},
    "alexnet_rotation_control": {"beta": 0.4, "rotation": 0.0},
    "c_cfn_jigsaw": {"beta": 0.6, "jigsaw": 0.9},
}
# (grid size, permutation count) by variant. Four tiles have only 23 non-identity permutations.
_JIGSAW_GRIDS = {"alexnet_jigsaw_2x2": (2, 23), "alexnet_jigsaw_4x4": (4, 30)}


def get_config(variant: str = "rotation") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("rotation"))
    pretext = _PRETEXT_SETTINGS.get("alexnet_jigsaw" if variant in _JIGSAW_GRIDS else variant)
    config = recipes.create_generalization_config("pacs", pretext)
    for backbone in ("alexnet", "c_cfn"):
        if variant.startswith(backbone):
            recipes.set_caffe_backbone(config, backbone)
    if variant in _JIGSAW_GRIDS:
        config.augment.grid, config.loss.jigsaw.permutations = _JIGSAW_GRIDS[variant]
    return config
