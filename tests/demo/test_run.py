import re

from PIL import Image

from ssl_da import cli


def test_adapted_model_outperforms_source_only_model(xla_optimizations, tmp_path, capsys):
    assert cli.main(["demo", "--workdir", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    source_only_accuracy, adapted_accuracy = map(float, re.findall(r"([\d.]+)%", output))
    assert adapted_accuracy > source_only_accuracy + 5
    with Image.open(output.split("Figure: ")[1].strip()) as figure:
        assert figure.width >= 800
