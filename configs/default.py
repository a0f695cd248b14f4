"""Training on user data.

    ssl-da train --source LABELLED --target UNLABELLED --workdir W

Unless overridden, the backbone, image size, learning rate and step count are derived from the data
and the hardware. Without --target, it trains for domain generalization.
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes
from ssl_da.config.paper_results import PaperResults

# This config has no benchmark.
PAPER_RESULTS: PaperResults = {}

VARIANTS = {
    **best.VARIANTS,
    "deepall": "source only, with the same backbone and schedule",
    "rotation": "the paper's rotation recipe on ResNet-18, with batch size 32",
}


def get_config(variant: str = "best") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "rotation":
        config = recipes.create_adaptation_config(
            benchmark="", pretext={"beta": 0.4, "rotation": 0.8}
        )
        config.train.batch_size = 32
    else:
        config = (
            best.create_best_config() if variant == "best" else best.create_source_only_config()
        )
        config.model.backbone = None
        config.train.update(epochs=None, batch_size=None)
    config.data.target_optional = True
    return config
