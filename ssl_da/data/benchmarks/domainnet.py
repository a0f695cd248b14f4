"""DomainNet, which trains and adapts on the train splits and evaluates on the test split."""

from ssl_da.data.benchmarks.benchmark import SplitBenchmark
from ssl_da.data.domain import Domain
from ssl_da.data.formats import tfds
from ssl_da.data.formats.table.reader import read_list_file
from ssl_da.errors import UserError

SPLIT_IMAGE_COUNTS = {
    "clipart": {"train": 33525, "test": 14604},
    "infograph": {"train": 36023, "test": 15582},
    "painting": {"train": 50416, "test": 21850},
    "quickdraw": {"train": 120750, "test": 51750},
    "real": {"train": 120906, "test": 52041},
    "sketch": {"train": 48212, "test": 20916},
}


class DomainNet(SplitBenchmark):
    """Reads the official splits from TFDS or from list files."""

    def _open_split(self, root: str, name: str, split: str) -> Domain:
        domain = self._read_split(root, name, split)
        self._check_image_count(domain, f"{name}_{split}", SPLIT_IMAGE_COUNTS[name][split])
        return self._prepare_domain(domain, name)

    def _read_split(self, root: str, name: str, split: str) -> Domain:
        dataset_name = f"domainnet/{name}"
        if root == tfds.PREFIX:
            return tfds.read_tfds(f"{tfds.PREFIX}{dataset_name}:{split}")
        if dataset_directory := tfds.find_prepared_dataset(root, dataset_name):
            return tfds.read_tfds(f"{tfds.PREFIX}{dataset_directory}:{split}")
        image_directory = self._find_domain_directory(root, name).parent
        filename = f"{name}_{split}.txt"
        for directory in (
            image_directory,
            image_directory / "splits",
            image_directory / "image_list",
        ):
            if (directory / filename).is_file():
                return read_list_file(directory / filename, image_directory)
        raise UserError(
            f"There is no list file '{filename}' in '{image_directory}' or in its subdirectory "
            "'splits' or 'image_list'. DomainNet's list files are a separate download."
        )
