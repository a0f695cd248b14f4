"""Writes synthetic datasets in the directory layouts of the benchmarks."""

import itertools

import numpy as np
from helpers import write_tfds
from PIL import Image

PACS_DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
_DOMAINNET_DOMAINS = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
_seeds = itertools.count()


def make_random_pixels(*batch_shape):
    """Returns uint8 noise [*batch_shape, 20, 20, 3] that differs between calls."""
    rng = np.random.default_rng(next(_seeds))
    return rng.integers(0, 256, (*batch_shape, 20, 20, 3), np.uint8)


def _write_random_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_random_pixels()).save(path)


def write_class_directories(root, domains, classes, images_per_class=2):
    """Writes `images_per_class` JPEG files to each directory `root/domain/class`."""
    for domain, class_name, index in itertools.product(domains, classes, range(images_per_class)):
        _write_random_image(root / domain / class_name / f"{index}.jpg")


def write_pacs(root, subdirectory="PACS/kfold"):
    write_class_directories(root / subdirectory, PACS_DOMAINS, ("dog", "house", "person"))


def write_vlcs(root, splits=("train", "crossval", "full", "test")):
    image_counts = {"train": 3, "crossval": 1, "full": 4, "test": 2}
    for domain, split in itertools.product(("CALTECH", "LABELME", "PASCAL", "SUN"), splits):
        write_class_directories(
            root / "VLCS" / domain, [split], ("0", "1", "2"), image_counts[split]
        )


def write_office31(root, image_subdirectory="images"):
    domains = [f"{name}/{image_subdirectory}" for name in ("amazon", "dslr", "webcam")]
    write_class_directories(root / "office31", domains, ("back_pack", "mug", "stapler"))


def write_office_home(root, domains=("Art", "Clipart", "Product", "Real World")):
    write_class_directories(
        root / "OfficeHomeDataset_10072016", domains, ("Alarm_Clock", "TV", "Table")
    )


def write_office_caltech10(root):
    write_class_directories(
        root, ("amazon", "DSLR", "webcam"), ("back_pack", "bike", "mug", "stapler")
    )
    write_class_directories(root, ["Caltech"], ("backpack", "bike", "mug"))


def write_visda(root):
    write_class_directories(root, ("train", "validation"), ("aeroplane", "knife", "truck"))
    for domain in ("train", "validation"):
        (root / domain / "image_list.txt").write_text("aeroplane/0.jpg 0\n")


def write_domainnet(root, list_subdirectory="splits"):
    """Writes lists whose class IDs are not in alphabetical order. One list omits a class."""
    class_ids = {"t-shirt": 1, "The_Eiffel_Tower": 2, "zigzag": 0}
    image_indices = {"train": (0, 1), "test": (2,)}
    write_class_directories(root, _DOMAINNET_DOMAINS, class_ids, images_per_class=3)
    (root / list_subdirectory).mkdir(exist_ok=True)
    for domain, split in itertools.product(_DOMAINNET_DOMAINS, image_indices):
        lines = [
            f"{domain}/{class_name}/{index}.jpg {class_ids[class_name]}\n"
            for class_name, index in itertools.product(class_ids, image_indices[split])
            if (domain, split, class_name) != ("painting", "train", "t-shirt")
        ]
        (root / list_subdirectory / f"{domain}_{split}.txt").write_text("".join(lines))


def write_digits(root):
    classes = ["0", "1", "2"]
    labels = np.arange(12) % len(classes)
    write_tfds(root, "mnist", {"train": (make_random_pixels(12), labels)}, classes)
    write_tfds(root, "svhn_cropped", {"test": (make_random_pixels(6), labels[:6])}, classes)
    lines = []
    for index, label in enumerate(labels[:6]):
        _write_random_image(root / "mnist_m" / "mnist_m_test" / f"{index:08}.png")
        lines.append(f"{index:08}.png {label}\n")
    (root / "mnist_m" / "mnist_m_test_labels.txt").write_text("".join(lines))


def write_compcars(root):
    """Writes the original release and returns the text of the equivalent list file.

    Each domain has three car types. Some years, viewpoints and types are outside the subset.
    """
    type_id_by_model = {10: 0, 11: 1, 12: 2, 14: 4, 17: 7}
    attribute_lines = ["model_id maximum_speed displacement door_number seat_number type\n"]
    for model, type_id in type_id_by_model.items():
        attribute_lines.append(f"{model} 200 1.8 4 5 {type_id}\n")
    (root / "data" / "misc").mkdir(parents=True)
    (root / "data" / "misc" / "attributes.txt").write_text("".join(attribute_lines))

    years, viewpoints = range(2008, 2015), (-1, 1, 2, 3, 4, 5)
    list_lines = []
    for year, viewpoint, model in itertools.product(years, viewpoints, type_id_by_model):
        stem = f"78/{model}/{year}/view{viewpoint}"
        _write_random_image(root / "data" / "image" / f"{stem}.jpg")
        annotation_path = root / "data" / "label" / f"{stem}.txt"
        annotation_path.parent.mkdir(parents=True, exist_ok=True)
        annotation_path.write_text(f"{viewpoint}\r\n1\r\n1 1 19 19\r\n")
        type_id = type_id_by_model[model]
        if year > 2008 and viewpoint > 0 and type_id in (1, 2, 4):
            list_lines.append(f"./data/compcars/{stem}.jpg {year}-{viewpoint} {type_id}\n")
    return "".join(list_lines)


WRITERS = {
    "pacs": write_pacs,
    "vlcs": write_vlcs,
    "office31": write_office31,
    "office31_partial": write_office31,
    "office_home": write_office_home,
    "office_home_pairs": write_office_home,
    "office_caltech10": write_office_caltech10,
    "visda_partial": write_visda,
    "domainnet": write_domainnet,
    "digits": write_digits,
    "compcars": write_compcars,
}
