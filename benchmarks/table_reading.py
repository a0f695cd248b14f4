"""Times `open_domain` on long tables in each container, in user CPU seconds.

The listed images are empty files, because opening a table does not read them.
"""

import argparse
import json
import resource
from pathlib import Path

import pyarrow
import pyarrow.parquet
from tabulate import tabulate

from ssl_da.data.formats import open_domain

_ROW_COUNTS = (100_000, 1_000_000)
_CLASS_COUNT = 345


def _write_tables(root: Path, row_count: int) -> dict[str, Path]:
    """Writes `row_count` empty images and equivalent tables, and returns the tables by name."""
    (root / "images").mkdir(parents=True)
    rows = [(f"images/{index}.jpg", f"class{index % _CLASS_COUNT}") for index in range(row_count)]
    for path, _ in rows:
        (root / path).touch()
    records = [{"path": path, "label": label} for path, label in rows]
    lines_by_filename = {
        "list.txt": [" ".join(row) for row in rows],
        "paths.csv": ["path,label", *map(",".join, rows)],
        "ids.csv": ["id,label", *(f"{index},{label}" for index, (_, label) in enumerate(rows))],
        "paths.jsonl": list(map(json.dumps, records)),
    }
    for filename, lines in lines_by_filename.items():
        (root / filename).write_text("\n".join(lines))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), root / "paths.parquet")
    return {filename: root / filename for filename in [*lines_by_filename, "paths.parquet"]}


def _measure_reading_seconds(path: Path, row_count: int) -> float:
    start_seconds = resource.getrusage(resource.RUSAGE_SELF).ru_utime
    assert len(open_domain(path).items) == row_count
    return resource.getrusage(resource.RUSAGE_SELF).ru_utime - start_seconds


def main() -> None:
    """Prints the time for each table and row count."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="new directory for the tables")
    output_directory = parser.parse_args().output
    seconds: dict[str, list[float]] = {}
    for row_count in _ROW_COUNTS:
        for name, path in _write_tables(output_directory / str(row_count), row_count).items():
            seconds.setdefault(name, []).append(_measure_reading_seconds(path, row_count))
    headers = ["Table", *(f"{row_count:,} rows, s" for row_count in _ROW_COUNTS)]
    rows = [[name, *times] for name, times in seconds.items()]
    print(tabulate(rows, headers=headers, tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
