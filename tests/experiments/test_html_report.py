import json
import re
import shutil
from html.parser import HTMLParser

from helpers import run_failing_command

from ssl_da import cli


class ParsedDocument(HTMLParser):
    """The start tags, as (name, attributes), and the concatenated text of an HTML document."""

    def __init__(self, source):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_escapes_names(trained_workdir, tmp_path):
    runs_directory = tmp_path / "runs"
    for beta in (0.4, 0.7):
        metadata_path = shutil.copytree(trained_workdir, runs_directory / str(beta)) / "run.json"
        metadata = json.loads(metadata_path.read_text())
        metadata["config"]["augment"]["beta"] = beta
        metadata["config"]["data"]["target"] = "<b>=1+1"
        metadata["classes"][0] = r"$\invalid$"
        metadata["domains"][1] = "<b>=1+1"
        metadata_path.write_text(json.dumps(metadata))
    report_path = tmp_path / "report.html"
    for _ in range(2):  # The second command overwrites the first report.
        assert cli.main(["report", str(runs_directory), "--html", str(report_path)]) == 0

    source = report_path.read_text()
    document = ParsedDocument(source)
    assert "source><b>=1+1" in document.text
    assert "b" not in dict(document.tags)
    assert not re.search("https?:", source)
    images = [attributes for tag, attributes in document.tags if tag == "img"]
    assert all(image["src"].startswith("data:image/png") for image in images)
    expected_alt_texts = {
        "Learning curves",
        "Confusion matrix",
        "Embedding",
        "Accuracy against augment.beta",
    }
    assert expected_alt_texts <= {image["alt"] for image in images}


def test_report_does_not_overwrite_other_files(trained_workdir, tmp_path, capsys):
    output_path = tmp_path / "index.html"
    output_path.write_text("<p>user content</p>")
    assert "--html" in run_failing_command(capsys, "report", trained_workdir, "--html", output_path)
    assert output_path.read_text() == "<p>user content</p>"
