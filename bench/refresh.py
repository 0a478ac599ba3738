#!/usr/bin/env python3
"""Measure the tables of docs/benchmarks.md again, and rewrite them in place.

A section is the text between `<!-- begin NAME -->` and `<!-- end NAME -->`: a table and a line that names the hardware.
A section whose commands fail keeps its old figures, the other sections go on, and the exit status is 1. The page names
the packages that each one needs; `make test` builds the programs. Timing needs the machine to itself.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from sections import SECTIONS, Section
from sections.hardware import describe
from sections.session import ROOT, MeasurementError, Session, Table, replace_file


def markdown(table: Table) -> str:
    header, *rows = (f"| {' | '.join(cells)} |" for cells in table)
    return "\n".join([header, "|---|" + "--:|" * (len(table[0]) - 1), *rows])


def locate(page: str, name: str) -> tuple[int, int]:
    """Where the text between a section's markers starts and ends."""
    found = list(re.finditer(rf"^<!-- begin {name} -->\n(.*?)^<!-- end {name} -->$", page, re.MULTILINE | re.DOTALL))
    if len(found) != 1:
        raise MeasurementError(f"the page has {len(found)} pairs of markers for it; expected 1")
    return found[0].span(1)


def refresh(name: str, section: Section, session: Session) -> None:
    locate(session.page.read_text(encoding="utf-8"), name)  # Fail before a long measurement, not after it.
    hardware = describe(section.device, section.packages, session)
    table = markdown(section.measure(session))
    page = session.page.read_text(encoding="utf-8")  # It may have been edited meanwhile.
    start, end = locate(page, name)
    replace_file(session.page, f"{page[:start]}\n{table}\n\n{hardware}\n\n{page[end:]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*SECTIONS, "all"], metavar="SECTION", help="any of: %(choices)s")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/benchmarks.md")
    parser.add_argument("--tachy", type=Path, default=ROOT / "build/tachy", help="the other programs lie beside it")
    parser.add_argument(
        "--calibrated", nargs=2, type=Path, metavar=("MODEL", "FILE"), help="a π0.5 and its calibration in FP8"
    )
    args = parser.parse_args()

    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(args.tachy.absolute(), args.page.resolve(), Path(scratch), args.calibrated)
        for name in SECTIONS if "all" in args.names else args.names:
            try:
                refresh(name, SECTIONS[name], session)
                print(f"{name}: refreshed", flush=True)
            except (MeasurementError, OSError, LookupError, ValueError) as error:
                failed = True
                print(f"{name}: not refreshed: {type(error).__name__}: {error}", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
