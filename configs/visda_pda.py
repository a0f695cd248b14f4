"""VisDA-2017 partial adaptation, 12 synthetic classes to 6 real ones, ResNet-50.

Bucci et al., Table IX.

    ssl-da train --workdir W --config visda_pda:rotation --config.data.root=DIR
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes

# Target accuracy in percent. The paper does not specify whether it is averaged over images or over
# classes; a run reports both. The paper quotes DANN and PADA from other work.
PAPER_RESULTS = {
    "deepall": {"validation": 58.65},
    "jigsaw": {"validation": 68.18},
    "rotation": {"validation": 71.95},
    "dann": {"validation": 51.01},
    "pada": {"validation": 53.53},
}

VARIANTS = recipes.PARTIAL_ADAPTATION_VARIANTS | best.VARIANTS


def get_config(variant: str = "rotation") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("jigsaw_gamma"))
    return recipes.create_partial_adaptation_config("visda_partial", variant)
