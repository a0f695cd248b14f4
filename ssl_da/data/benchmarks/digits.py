"""Digits, which trains on 10,000 MNIST images and tests on MNIST-M and SVHN."""

from ssl_da.data.benchmarks.benchmark import Benchmark
from ssl_da.data.domain import Domain
from ssl_da.data.formats import tfds
from ssl_da.data.formats.table.reader import read_list_file
from ssl_da.errors import UserError

_TFDS_SPLITS = {"mnist": ("mnist", "train"), "svhn": ("svhn_cropped", "test")}
_MNIST_M_LIST_FILENAME = "mnist_m_test_labels.txt"
_MNIST_M_IMAGE_DIRECTORY = "mnist_m_test"


class Digits(Benchmark):
    """Reads MNIST and SVHN from TFDS, and MNIST-M from its list file."""

    def _read_domain(self, root: str, name: str) -> Domain:
        if name in _TFDS_SPLITS:
            dataset_name, split = _TFDS_SPLITS[name]
            dataset = tfds.find_prepared_dataset(root, dataset_name) or dataset_name
            domain = tfds.read_tfds(
                f"{tfds.PREFIX}{dataset}:{split}", limit=self.image_counts[name]
            )
        else:
            domain = self._read_mnist_m(root)
        self._check_image_count(domain, name, self.image_counts[name])
        return domain

    def _read_mnist_m(self, root: str) -> Domain:
        for directory in self._list_search_directories(root):
            list_path = directory / _MNIST_M_LIST_FILENAME
            if list_path.is_file():
                return read_list_file(list_path, directory / _MNIST_M_IMAGE_DIRECTORY)
        raise UserError(
            f"data.root must contain '{_MNIST_M_LIST_FILENAME}' and '{_MNIST_M_IMAGE_DIRECTORY}'; "
            f"got '{root}', which has no such list file."
        )
