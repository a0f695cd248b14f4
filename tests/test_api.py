"""Tests of `ssl_da.fit` on in-memory arrays."""

import numpy as np
from helpers import TINY_OVERRIDES, make_images, run_python

import ssl_da


def test_fit_accepts_three_images_with_integer_labels_and_no_target():
    images = make_images(0)[0][[0, 1, 35]]
    labels = np.array([10, 10, 2])
    overrides = TINY_OVERRIDES | {"train.steps": 20}
    model = ssl_da.fit((images, labels), config="default:rotation", overrides=overrides)
    assert model.results["val_accuracy"] is None
    assert "entropy" not in model.config.loss
    np.testing.assert_array_equal(model.predict(images), labels)


def test_fit_on_arrays_does_not_import_tensorflow():
    code = (
        "import sys, ssl_da\n"
        "from helpers import TINY_OVERRIDES, make_images\n"
        "model = ssl_da.fit(make_images(0), make_images(1)[0], overrides=TINY_OVERRIDES)\n"
        "print(model.evaluate(*make_images(2))['accuracy'], 'tensorflow' in sys.modules)"
    )
    process = run_python("-c", code)
    assert process.stdout.split() == ["1.0", "False"], process.stderr
