"""The `check` command, which validates datasets before training."""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ssl_da.cli import options
from ssl_da.errors import UserError, format_list
from ssl_da.utils.escaping import sanitize_line
from ssl_da.utils.files import as_path, check_distinct_output

if TYPE_CHECKING:
    from ssl_da.data.inspection import Inspection

_MAX_DUPLICATE_GROUPS = 20
_MAX_NAMES_PER_GROUP = 4


def _format_class_counts(inspection: "Inspection") -> str:
    """Formats the image counts as a table with a row per class and a column per domain."""
    from tabulate import tabulate

    rows = []
    totals = [0] * len(inspection.domains)
    for label, indices_by_domain in inspection.rows_by_class.items():
        counts = [len(indices) for indices in indices_by_domain]
        rows.append(["(no class)" if label is None else sanitize_line(str(label)), *counts])
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
    header = ["Class", *(sanitize_line(domain.name) for domain in inspection.domains)]
    return tabulate([*rows, ["Readable images", *totals]], header, disable_numparse=[0])


def _format_duplicates(inspection: "Inspection", *, across_domains: bool) -> Iterator[str]:
    """Yields a line per group of identical images, either across domains or within one."""
    domains = inspection.domains
    image_names = [domain.get_image_names() for domain in domains]
    for group in inspection.duplicates:
        spans_domains = len({domain_index for domain_index, _ in group}) > 1
        if spans_domains != across_domains:
            continue
        names = [image_names[domain_index][image_index] for domain_index, image_index in group]
        labels = [domains[domain_index].labels[image_index] for domain_index, image_index in group]
        line = format_list(names, _MAX_NAMES_PER_GROUP)
        if len({str(label).casefold() for label in labels if label is not None}) > 1:
            line += " (in different classes)"
        yield line


def _print_section(title: str, lines: Sequence[str], max_lines: int | None = None) -> None:
    print(f"\n{title}: {len(lines) or 'none'}")
    for line in lines[:max_lines]:
        print(f"  {sanitize_line(line)}")
    if max_lines and len(lines) > max_lines:
        print(f"  and {len(lines) - max_lines} more; --all lists them")


def _print_report(inspection: "Inspection", max_duplicate_count: int | None) -> None:
    print(_format_class_counts(inspection))
    _print_section("Class mismatches", inspection.mismatches)
    messages = [message for errors in inspection.image_errors for message in errors.values()]
    _print_section("Unreadable files", messages)
    for scope, across_domains in (("within a domain", False), ("across domains", True)):
        lines = list(_format_duplicates(inspection, across_domains=across_domains))
        _print_section(f"Duplicates {scope}", lines, max_duplicate_count)


def _summarize_domain(inspection: "Inspection", domain_index: int) -> dict[str, Any]:
    """Returns a domain's entry in the output of --json."""
    domain = inspection.domains[domain_index]
    image_names = domain.get_image_names()
    counts = {label: len(rows[domain_index]) for label, rows in inspection.rows_by_class.items()}
    unlabelled_count = counts.pop(None, 0)
    return {
        "name": domain.name,
        "class_counts": {str(label): count for label, count in counts.items() if count},
        "unlabelled_count": unlabelled_count,
        "unreadable": [image_names[index] for index in inspection.image_errors[domain_index]],
    }


def _run_check(args: argparse.Namespace) -> None:
    from ssl_da.data import contact_sheet
    from ssl_da.data.formats import list_input_paths, open_domain
    from ssl_da.data.inspection import inspect_domains

    if args.sheet:
        inputs = [("PATH", path) for spec in args.domains for path in list_input_paths(spec)]
        check_distinct_output(as_path(args.sheet), option="--sheet", other_paths=inputs)
        contact_sheet.check_sheet_output(as_path(args.sheet))
    inspection = inspect_domains([open_domain(spec) for spec in args.domains])

    if args.json:
        summaries = [_summarize_domain(inspection, index) for index in range(len(args.domains))]
        print(json.dumps({"domains": summaries}, indent=2))
    else:
        _print_report(inspection, None if args.all else _MAX_DUPLICATE_GROUPS)
    if args.sheet or not args.json:
        sheet_path = as_path(args.sheet or f"{tempfile.mkdtemp(prefix='ssl-da-')}/sheet.png")
        contact_sheet.save_contact_sheet(inspection, sheet_path)
        if not args.json:
            print(f"\nContact sheet: {sheet_path}")

    errors = list(inspection.training_errors)
    if any(inspection.image_errors):
        errors.append("Repair or remove the unreadable files, or train with --skip-unreadable.")
    if errors:
        raise UserError(f"Training would fail. {' '.join(errors)}")


def add_commands(subparsers: options.Subparsers) -> None:
    """Registers `check` with `subparsers`."""
    parser = options.add_command(
        subparsers, "check", _run_check, "report class counts, unreadable files and duplicates"
    )
    parser.add_argument(
        "domains", nargs="+", metavar="PATH", help="a source domain, followed by any other domains"
    )
    parser.add_argument(
        "--sheet", metavar="F.png", help="path of the contact sheet; default: a temporary file"
    )
    parser.add_argument("--all", action="store_true", help="list every duplicate")
    parser.add_argument(
        "--json", action="store_true", help="print the counts and unreadable files as JSON"
    )
