from ssl_da import load_config


def test_string_overrides_are_parsed_as_the_type_of_their_key():
    overrides = {
        "loss.entropy.weight": "1",
        "train.steps": "7",
        "train.nesterov": "False",
        "data.sources": "photo, cartoon",
        "data.target": "1",
    }
    config = load_config("pacs_da", overrides)
    assert isinstance(config.loss.entropy.weight, float)
    assert (config.train.steps, config.train.nesterov) == (7, False)
    assert (config.data.sources, config.data.target) == (("photo", "cartoon"), "1")


def test_tuple_override_accepts_a_python_literal():
    assert load_config("pacs_da", {"data.sources": "('photo',)"}).data.sources == ("photo",)
