"""Office-Caltech10 multi-source adaptation with SSG, ResNet-101.

Yuan et al., Table 1. The paper specifies no batch size for it; this config uses that of Office-31.

    ssl-da train --workdir W --config office_caltech10_ssg:ssg \\
        --config.data.root=DIR --config.data.target=caltech
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes

# Target accuracy in percent, by variant and task. The paper probably reports the best checkpoint
# by target labels, so compare these with `train.oracle`. Derived values are computed from the
# paper's means and differences.
PAPER_RESULTS = {
    # The accuracy on amazon is derived.
    "ssg": {"amazon": 99.0, "caltech": 94.2, "dslr": 100.0, "webcam": 100.0, "mean": 98.3},
}

VARIANTS = recipes.SSG_VARIANTS | best.VARIANTS


def get_config(variant: str = "ssg") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("ssg"))
    return recipes.create_ssg_config("office_caltech10", variant, batch_size=8)
