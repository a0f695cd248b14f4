"""Tests of the limits on numeric config values."""

import pytest

from ssl_da import UserError, load_config
from ssl_da.config.keys import flatten_config
from ssl_da.config.loading import apply_overrides
from ssl_da.config.validation import check_values


@pytest.mark.parametrize(
    "value", ["nan", "inf", "-inf", "1000000000000", 10**400], ids=lambda value: str(value)[:13]
)
@pytest.mark.parametrize("name", ["office31_pda:jigsaw_gamma_lambda", "office31_ssg"])
def test_every_numeric_key_rejects_huge_and_non_finite_values(name, value):
    config = load_config(name, {"train.steps": 1, "data.resident_gb": 1, "data.image_size": 64})
    check_values(config)
    numeric_keys = [
        key for key, default in flatten_config(config).items() if type(default) in (int, float)
    ]
    assert {"train.epochs", "loss.classification.weight"} <= set(numeric_keys)
    numeric_keys.remove("data.resident_gb")  # It has no maximum: "inf" disables streaming.
    for key in numeric_keys:
        # `loss.jigsaw.grid` is a reference to `augment.grid`.
        with pytest.raises(UserError, match=f"{key.rpartition('.')[2]} must be"):
            check_values(apply_overrides(config, {key: value}))
