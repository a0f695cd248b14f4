import pytest

from ssl_da import UserError, cli, load_config
from ssl_da.config.loading import apply_overrides, fill_defaults
from ssl_da.config.validation import check_values


def test_every_listed_config_loads_and_is_valid(capsys):
    assert cli.main(["configs"]) == 0
    specs = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert {"default:deepall", "pacs_dg:jigsaw", "pacs_da:jigsaw_rotation"} <= set(specs)
    for spec in specs:
        config = load_config(spec)
        check_values(fill_defaults(config))
        assert config.name == spec


@pytest.mark.parametrize("key", ["augment.grid", "loss.jigsaw.grid"])
def test_overrides_preserve_the_link_between_augment_and_jigsaw_grids(key):
    config = fill_defaults(apply_overrides(load_config("pacs_dg:jigsaw"), {key: 4}))
    assert config.augment.grid == config.loss.jigsaw.grid == 4


def test_partial_config_file_is_merged_with_defaults_and_validated(tmp_path):
    config_path = tmp_path / "custom.py"
    config_path.write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config(variant='1'):\n"
        "    return ConfigDict({'train': {'epochs': int(variant)}})\n"
    )
    assert load_config(config_path).train.epochs == 1
    config = load_config(f"{config_path}:4", {"seed": 2})
    assert (config.train.epochs, config.seed, config.train.batch_size) == (4, 2, 128)

    config_path.write_text(config_path.read_text().replace("epochs", "epoch"))
    with pytest.raises(UserError, match=r"Did you mean 'train\.epochs'"):
        load_config(config_path)


def test_config_file_loss_entries_extend_the_classification_loss(tmp_path):
    config_path = tmp_path / "custom.py"
    config_path.write_text(
        "from ml_collections import ConfigDict\n"
        "from ssl_da.config import terms\n"
        "def get_config(weight):\n"
        "    return ConfigDict({'loss': {'entropy': terms.entropy(weight)}})\n"
    )
    assert set(load_config(f"{config_path}:0.2").loss) == {"classification", "entropy"}
    with pytest.raises(UserError, match="requires a variant"):
        load_config(config_path)
