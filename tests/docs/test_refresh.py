"""bench/refresh.py, which rewrites the tables of docs/benchmarks.md."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
SECTION = re.compile(r"^<!-- begin (\S+) -->\n(.*?)^<!-- end \1 -->$", re.MULTILINE | re.DOTALL)


def refresh(*arguments):
    command = [sys.executable, ROOT / "bench/refresh.py", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, check=False)


def without(section):
    """The page with that section's figures replaced."""
    return SECTION.sub(lambda found: found[0].replace(found[2], "stale\n") if found[1] == section else found[0], PAGE)


@pytest.fixture
def page(tmp_path):
    (tmp_path / "docs").mkdir()
    (file := tmp_path / "docs/benchmarks.md").write_text(without("floors"), encoding="utf-8")
    file.chmod(0o640)
    return file


def test_the_script_has_a_section_for_every_table():
    command = [sys.executable, "-c", "from sections import SECTIONS; print(*SECTIONS)"]
    in_script = subprocess.check_output(command, cwd=ROOT / "bench", encoding="utf-8").split()
    assert [name for name, _ in SECTION.findall(PAGE)] == in_script
    assert re.findall(r"^ *\|.*", SECTION.sub("", PAGE), re.MULTILINE) == [], "a table is outside the markers"
    for name, text in SECTION.findall(PAGE):
        assert re.fullmatch(r"\n(\|.*\|\n)+\nHardware: .+\n\n", text), f"{name} is not one table and its hardware"


def test_the_floors_on_the_page_are_those_that_the_program_computes(page, program):
    assert page.read_text(encoding="utf-8") != PAGE
    result = refresh("floors", "--page", page, "--tachy", program)
    assert result.returncode == 0, result.stderr
    assert page.read_text(encoding="utf-8") == PAGE
    assert page.stat().st_mode & 0o777 == 0o640
    assert list(page.parent.iterdir()) == [page]


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo 'total 1 2 3 4.5'; exit 3", "ended with status 3"), ("echo 'another format'", "nothing matches")],
)
def test_a_failed_section_keeps_its_figures(page, tmp_path, script, message):
    (stub := tmp_path / "tachy").write_text(f"#!/bin/sh\n{script}\n")
    stub.chmod(0o755)
    result = refresh("floors", "--page", page, "--tachy", stub)
    assert result.returncode == 1
    assert message in result.stderr
    assert page.read_text(encoding="utf-8") == without("floors")


def test_a_page_without_the_markers_is_refused(page, program):
    page.write_text("# Benchmarks\n")
    result = refresh("floors", "--page", page, "--tachy", program)
    assert result.returncode == 1
    assert "0 pairs of markers" in result.stderr
    assert page.read_text() == "# Benchmarks\n"
