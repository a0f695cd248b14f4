"""DomainNet multi-source adaptation with SSG, ResNet-101.

Yuan et al., Table 4. The paper specifies no batch size or epoch count for DomainNet. This config
uses the batch size of Office-Home, and 15 epochs match its step count approximately.

    ssl-da train --workdir W --config domainnet_ssg:ssg \\
        --config.data.root=DIR --config.data.target=real
"""

from ml_collections import ConfigDict

from ssl_da.config import best, recipes

# Target accuracy in percent, by variant and task. The paper probably reports the best checkpoint
# by target labels, so compare these with `train.oracle`.
PAPER_RESULTS = {
    "ssg": {"quickdraw": 18.4, "real": 68.8, "mean": 48.8},
}

VARIANTS = recipes.SSG_VARIANTS | best.VARIANTS


def get_config(variant: str = "ssg") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    if variant == "best":
        return best.create_benchmark_variant(get_config("ssg"))
    config = recipes.create_ssg_config("domainnet", variant, batch_size=16)
    config.train.epochs = 15
    return config
