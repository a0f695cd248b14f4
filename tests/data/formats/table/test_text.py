"""Tests reading text and CSV lists of images."""

from unittest import mock

import pytest
from sample_domains import SAMPLE_LABELS, assert_matches_sample, write_sample_domain

from ssl_da import UserError
from ssl_da.data import scan
from ssl_da.data.formats import open_domain
from ssl_da.data.formats.table import reader


@pytest.fixture
def list_path(tmp_path):
    """The path for a list file, next to the sample images in `my photos`."""
    write_sample_domain(tmp_path / "my photos")
    return tmp_path / "list.txt"


@pytest.mark.parametrize(
    ("suffix", "encoding", "header", "row_template"),
    [
        (".txt", "utf-8", "", "my photos/{label}/{name} {label}\n"),
        (".txt", "utf-8", "", "my photos/{label}/{name}\t{class_id}\n"),
        (".txt", "utf-8-sig", "", "my photos\\{label}\\{name} {class_id}\r\n\r\n"),
        (".txt", "utf-8", "path,label\n", "my photos/{label}/{name},{label}\n"),
        (".txt", "utf-8-sig", "Label;Path\r\n", '{label};"my photos/{label}/{name}"\r\n;\r\n'),
        (".csv", "utf-16", "path\tlabel\r\n", "my photos\\{label}\\{name}\t{label}\r\n"),
        (".csv", "utf-16", "", "my photos\\{label}\\{name} {label}\r\n"),
        (".csv", "utf-8-sig", "sep=;\r\npath;label\r\n", "my photos/{label}/{name};{label}\r\n"),
        (".csv", "utf-8", "Images,,\nBy,Ann,2026\n\nFile,Class,\n", "{name},{label},\n"),
        (".csv", "utf-8", "My images\n", "my photos/{label}/{name},{label}\n"),
        (".csv", "utf-8", "", "path,class\nmy photos/{label}/{name},{label}\n"),
        (".txt", "utf-8", "# Split 1\nimage label\n", "my photos/{label}/{name} {label}\n"),
        (".tsv", "utf-8", "", "my photos/{label}/{name}\t{label}\tval\n"),
        (".csv", "utf-8", "", "my photos/{label}/{name},{label},,\r"),
        (".csv", "utf-8", '"Path ", Label,notes\n', '"my photos/{label}/{name}", {label} ,x\n'),
        (".csv", "utf-8", "", '"my photos\\{label}\\{name}" {label}\r\n'),
    ],
)
def test_dialects_and_encodings_are_parsed(list_path, suffix, encoding, header, row_template):
    class_ids = {"red": 1, "blue": 2, "green": 3}
    rows = [
        row_template.format(label=label, class_id=class_ids[label], name=f"{index:03}.png")
        for index, label in enumerate(SAMPLE_LABELS)
    ]
    path = list_path.with_suffix(suffix)
    path.write_bytes((header + "".join(rows)).encode(encoding))
    assert_matches_sample(open_domain(path))


@pytest.mark.parametrize(
    ("label", "encoding", "options"),
    [
        *((label, "cp1252", "") for label in ("café", "año", "fougère", "Größe", "maçã", "Ærø")),
        ("кошка", "cp1251", ""),
        ("猫", "utf-8", ""),
        ("żółw", "cp1250", "::encoding=cp1250"),
    ],
)
def test_code_pages_are_decoded(list_path, label, encoding, options):
    list_path.write_bytes(f"path;label\r\nmy photos/blue/000.png;{label}\r\n".encode(encoding))
    assert open_domain(f"{list_path}{options}").labels == [label]


@pytest.mark.parametrize("last_note", ["", 'width 5"', '"sharp'])
def test_unclosed_quote_is_rejected(list_path, last_note):
    notes = ["", '"blurry', "", last_note]
    rows = [f"my photos/blue/000.png,blue,{note}\n" for note in notes]
    list_path.write_text("path,label,notes\n" + "".join(rows))
    with pytest.raises(UserError, match=r"Line 3 .* opens a quote"):
        open_domain(list_path)


@pytest.mark.parametrize("note", ['"two\nlines, with, commas"', "x" * 200_000], ids=len)
def test_notes_may_be_long_or_span_lines(list_path, note):
    rows = [f"my photos/blue/000.png,{label},{note}\n" for label in ("a", "b")]
    list_path.write_text("path,label,notes\n" + "".join(rows))
    assert open_domain(list_path).labels == ["a", "b"]


@pytest.mark.parametrize("prefix", ["", "my photos/blue/000.png ", "path,label\n", "a.png,"])
def test_long_path_or_label_is_rejected(list_path, prefix):
    list_path.write_text(prefix + "x " * 100_000)
    with pytest.raises(UserError, match=r"at most [\d,]+ characters"):
        open_domain(list_path)


@pytest.mark.parametrize(
    ("remainders", "expected_labels"),
    [
        (["fern train", "tree moss val"], ["fern", "tree moss"]),
        (["fern 0", "moss 1"], ["fern", "moss"]),
        (["golden retriever", "freight train"], ["golden retriever", "freight train"]),
        (["grade 0", "grade 1"], ["grade 0", "grade 1"]),
        (["Boeing 737", "Airbus 320"], ["Boeing 737", "Airbus 320"]),
    ],
)
def test_extra_columns_are_not_part_of_labels(list_path, remainders, expected_labels):
    list_path.write_text("".join(f"my photos/blue/000.png {text}\n" for text in remainders))
    assert open_domain(list_path).labels == expected_labels


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_ambiguous_extra_column_is_rejected(list_path, delimiter):
    rows = [("fern", "0.5"), ("fern", "0.7"), ("moss", "0.7")]
    list_path.write_text("\n".join(delimiter.join(["my photos/blue/000.png", *r]) for r in rows))
    with pytest.raises(UserError, match=r"column 2, 3.*list\.txt::label=2"):
        open_domain(list_path)
    assert open_domain(f"{list_path}::label=2").labels == ["fern", "fern", "moss"]


def test_unquoted_delimiter_in_label_is_rejected(list_path):
    list_path.write_text("path,label\nmy photos/blue/000.png,car, red\n")
    with pytest.raises(UserError, match=r"Row 2 .* 2 cells; got 3"):
        open_domain(list_path)


def test_listed_label_overrides_directory_name_with_warning(list_path):
    list_path.write_text(
        "my photos/blue/000.png red\nmy photos/blue/001.png blue\nmy photos/red/004.png red\n"
    )
    with mock.patch.object(reader.logger, "warning") as log_warning:
        assert open_domain(list_path).labels == ["red", "blue", "red"]
    log_warning.assert_called_once()
    template, *args = log_warning.call_args.args
    assert "000.png as red" in template % tuple(args)


def test_labels_are_optional(list_path):
    list_path.write_text("my photos/blue/000.png\n")
    assert open_domain(list_path).labels == [None]


def test_missing_file_is_reported_by_scan(list_path):
    list_path.write_text("my photos/blue/000.png blue\nmissing.png red\n")
    _, errors = scan.compute_digests(open_domain(list_path).items)
    assert errors == {1: f"{list_path.parent / 'missing.png'}: no such file"}


def test_list_of_only_missing_files_is_rejected(list_path):
    list_path.write_text("missing/blue/000.png blue\n")
    with pytest.raises(UserError, match="Paths must be relative to"):
        open_domain(list_path)
