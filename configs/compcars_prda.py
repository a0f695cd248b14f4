"""CompCars predictive adaptation, ResNet-18.

Bucci et al., Table V. Training uses one labelled and 28 unlabelled domains, but not the target.

    ssl-da train --workdir W --config compcars_prda:jigsaw \\
        --config.data.root=DIR --config.data.sources=2009-1 --config.data.target=2014-3
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes, terms

# Target accuracy in percent, averaged over all 870 source-target pairs.
PAPER_RESULTS = {
    "deepall": {"mean": 56.80},
    "jigsaw": {"mean": 63.00},
    "rotation": {"mean": 61.77},
}

VARIANTS = {
    "deepall": "source only",
    "jigsaw": "jigsaw on the source and the unlabelled domains",
    "rotation": "rotation on the source and the unlabelled domains",
    **best.VARIANTS,
}


def get_config(variant: str = "jigsaw") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("rotation"))
    config = recipes.create_generalization_config("compcars", pretext=None)
    recipes.disable_augmentation(config)
    config.data.validation_fraction = 0.0
    config.train.update(epochs=6, drop_after=4 / 6, batch_size=16, optimizer="adam")
    config.train.update(learning_rate=1e-4, head_rate_factor=10.0, weight_decay=1e-6)
    if variant != "deepall":
        terms.add_self_supervision(config, ("source", "target"), beta=0.7, **{variant: 0.5})
    return config
