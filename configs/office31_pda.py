"""Office-31 partial adaptation, 31 classes to 10, ResNet-50.

Bucci et al., Table VIII and Figure 10.

    ssl-da train --workdir W --config office31_pda:jigsaw_gamma \\
        --config.data.root=DIR --config.data.sources=amazon --config.data.target=webcam
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes
from ssl_da.config.paper_results import create_results_table

# Target accuracy in percent, by variant and task. The paper quotes DANN and PADA from other work;
# this config trains them with the same schedule as the other variants.
PAPER_RESULTS = create_results_table(
    tasks=(
        "amazon>webcam", "dslr>webcam", "webcam>dslr",
        "amazon>dslr", "dslr>amazon", "webcam>amazon",
        "mean",
    ),
    accuracies={
        "deepall": (74.35, 93.90, 96.81, 78.13, 78.46, 86.81, 84.74),
        "jigsaw": (91.75, 94.12, 98.93, 90.87, 89.95, 93.42, 93.18),
        "rotation": (87.91, 95.14, 99.57, 86.84, 88.73, 93.98, 92.03),
        "jigsaw_gamma": (99.32, 94.69, 99.36, 96.39, 86.36, 94.22, 95.06),
        "jigsaw_gamma_lambda": (99.66, 94.46, 99.57, 97.67, 87.33, 94.26, 95.49),
        "dann": (75.56, 96.27, 98.73, 81.53, 82.78, 86.12, 86.50),
        "pada": (86.54, 99.32, 100.0, 82.17, 92.69, 95.41, 92.69),
    },
)  # fmt: skip

VARIANTS = recipes.PARTIAL_ADAPTATION_VARIANTS | best.VARIANTS


def get_config(variant: str = "jigsaw_gamma") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("jigsaw_gamma"))
    return recipes.create_partial_adaptation_config("office31_partial", variant)
