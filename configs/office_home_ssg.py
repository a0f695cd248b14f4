"""Office-Home multi-source adaptation with SSG, ResNet-101.

Yuan et al., Tables 3 and 6 and Figure 4.

    ssl-da train --workdir W --config office_home_ssg:ssg \\
        --config.data.root=DIR --config.data.target=clipart
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes

# Target accuracy in percent, by variant and task. The paper probably reports the best checkpoint
# by target labels, so compare these with `train.oracle`. Derived values are computed from the
# paper's means and differences.
PAPER_RESULTS = {
    "ssg": {"art": 81.7, "clipart": 66.7, "product": 86.0, "real_world": 84.9, "mean": 79.8},
    "source_loss": {"mean": 75.8},  # Derived.
    "linear_heads": {"clipart": 60.2},  # Derived.
    "prototypes": {"mean": 78.7},  # Derived.
    "no_mask_token": {"mean": 78.7},  # Derived.
}

VARIANTS = recipes.SSG_VARIANTS | best.VARIANTS


def get_config(variant: str = "ssg") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("ssg"))
    return recipes.create_ssg_config("office_home", variant, batch_size=16)
