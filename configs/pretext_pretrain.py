"""Pretraining on a pretext task, without labels.

Bucci et al., Table I, top. Every directory or TFDS dataset that is passed is used for training.

    ssl-da train --workdir W --config pretext_pretrain:rotation --unlabelled IMAGES
    ssl-da train --workdir W2 --config pacs_dg:alexnet_deepall --config.model.pretrained=W \\
        --config.data.root=DIR --config.data.target=sketch

Published accuracy on PACS in percent, after pretraining on ImageNet and fine-tuning as above:

              art_painting  cartoon  photo  sketch   mean
    cfn              47.23    62.18  70.18   58.03  59.41
    jigsaw           38.93    53.75  64.23   49.00  51.48
    rotation         52.08    59.24  72.91   56.54  60.19

The paper specifies no hyperparameters. The schedules follow RotNet for rotation, and Noroozi and
Favaro for jigsaw.
"""

from ml_collections import ConfigDict

from ssl_da.config import terms
from ssl_da.config.paper_results import PaperResults
from ssl_da.config.schema import create_base_config

# The published accuracies above belong to the fine-tuning run, so reports do not show them.
PAPER_RESULTS: PaperResults = {}

VARIANTS = {
    "rotation": "R-AlexNet: rotation",
    "jigsaw": "J-AlexNet: jigsaw on reassembled images",
    "cfn": "J-CFN: jigsaw on nine separate tiles",
}


def get_config(variant: str = "rotation") -> ConfigDict:
    """Returns the config of `variant`, which is a key of `VARIANTS`."""
    config = create_base_config()
    config.data.update(labelled=False, validation_fraction=0.05)
    config.model.update(backbone="cfn" if variant == "cfn" else "alexnet", pretrained="none")
    config.train.update(learning_rate=0.01, drop_after=0.3, drops=3)
    if variant == "rotation":
        terms.add_self_supervision(config, ("source",), beta=0.0, rotation=1.0)
        config.train.update(epochs=50, batch_size=192)
    else:
        terms.add_self_supervision(config, ("source",), beta=0.0, jigsaw=1.0)
        config.loss.jigsaw.permutations = 999
        config.train.update(epochs=70, batch_size=256, nesterov=False)
    return config
