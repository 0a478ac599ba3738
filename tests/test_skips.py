"""A skip fails the run, unless it is for want of a GPU."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("def test(): pytest.skip('there is no GPU')", True),
        ("def test(): pytest.importorskip('absent_package')", False),
        ("@pytest.mark.skip(reason='slow')\ndef test(): pass", False),
        ("pytest.importorskip('absent_package')", False),
    ],
)
def test_skip(source, passes, tmp_path):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(f"import pytest\n{source}\ndef test_other(): pass\n")
    command = [sys.executable, "-m", "pytest", "-o", f"pythonpath={TESTS.parent / 'tools/oracle'}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == passes, result.stdout
    assert ("only a missing GPU may skip" in result.stdout) != passes
