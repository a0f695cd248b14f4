"""Office-31 multi-source adaptation with SSG, ResNet-101.

Yuan et al., Tables 2 and 5 and Figures 4 and 5.

    ssl-da train --workdir W --config office31_ssg:ssg \\
        --config.data.root=DIR --config.data.target=amazon
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes

# Target accuracy in percent, by variant and task. The paper probably reports the best checkpoint
# by target labels, so compare these with `train.oracle`. Derived values are computed from the
# paper's means and differences.
PAPER_RESULTS = {
    # The accuracy on dslr is derived.
    "ssg": {"amazon": 71.3, "dslr": 100.0, "webcam": 99.5, "mean": 90.3},
    "source_loss": {"mean": 88.9},  # Derived.
    "linear_heads": {"amazon": 59.0},  # Derived.
    "prototypes": {"mean": 88.6},  # Derived.
    "no_mask_token": {"mean": 88.8},  # Derived.
}

VARIANTS = recipes.SSG_VARIANTS | best.VARIANTS


def get_config(variant: str = "ssg") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("ssg"))
    return recipes.create_ssg_config("office31", variant, batch_size=8)
