"""Single-source generalization from MNIST to MNIST-M and SVHN.

Bucci et al., Figure 4, in the setting of Volpi et al., 2018. TFDS provides MNIST and SVHN.

    ssl-da train --workdir W --config digits_dg:jigsaw \\
        --config.data.root=DIR --config.data.target=mnist_m

The paper plots accuracy over a range of alpha and beta. The variants use the values that it
selected for AlexNet on PACS.
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes
from ssl_da.config.paper_results import PaperResults

# The paper reports this benchmark only as bar charts.
PAPER_RESULTS: PaperResults = {}

VARIANTS = {
    "deepall": "source only",
    "jigsaw": "jigsaw on MNIST",
    "rotation": "rotation on MNIST",
    **best.VARIANTS,
}
_PRETEXT_SETTINGS = {
    "jigsaw": {"beta": 0.6, "jigsaw": 0.9},
    "rotation": {"beta": 0.4, "rotation": 0.4},
}


def get_config(variant: str = "jigsaw") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("rotation"))
    config = recipes.create_generalization_config("digits", _PRETEXT_SETTINGS.get(variant))
    recipes.disable_augmentation(config)
    config.data.validation_fraction = 0.0
    config.model.backbone = "digits"
    # 9,984 steps on all 10,000 images.
    config.train.update(epochs=32, batch_size=32, optimizer="adam", learning_rate=1e-4)
    config.train.update(weight_decay=0.0, drop_after=1.0)
    return config
