"""Pure transforms of one image [H, W, 3] with values in [0, 1]. Use `jax.vmap` for a batch."""

from ssl_da.transforms.augment import Augment, weak_augment
from ssl_da.transforms.colour import jitter_colour, to_grey
from ssl_da.transforms.geometry import random_crop_box, resized_crop, ten_crops
from ssl_da.transforms.permutations import max_hamming_permutations
from ssl_da.transforms.pretext import draw_pretext_labels, grey_tiles, jigsaw, rotate
from ssl_da.transforms.strong import distort

__all__ = [
    "Augment",
    "distort",
    "draw_pretext_labels",
    "grey_tiles",
    "jigsaw",
    "jitter_colour",
    "max_hamming_permutations",
    "random_crop_box",
    "resized_crop",
    "rotate",
    "ten_crops",
    "to_grey",
    "weak_augment",
]
