"""The two ways to install, each into a new environment outside the checkout. `make test-wheel` runs this."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from wheels import ACT, HOSTS_OWN, ROOT

import tachy
from pi05 import score

BUILD = Path(tachy.__file__).parents[2]
WHEEL = next(BUILD.glob(f"dist/*{os.uname().machine}.whl"), None)


class Environment:
    def __init__(self, folder, requirement):
        assert ROOT not in folder.parents
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "--disable-pip-version-check"]
        pip += ["install", "--constraint", ROOT / "packages/python.txt", requirement]
        subprocess.run(pip, env=os.environ | {"TMPDIR": str(BUILD)}, check=True)  # Where ccache knows the sources.
        self.folder, self.package = folder, next(folder.glob("lib/*/site-packages/tachy"))
        self.binaries = [self.package / "bin/tachy", self.package / "lib/libtachy.so.1"]

    def run(self, *command, **variables):
        path = f"{self.folder}/bin:/usr/bin:/bin"
        return subprocess.check_output(command, cwd=self.folder, env={"PATH": path, **variables}, text=True)

    def libraries(self, binary, **variables):
        found = re.findall(r"(\S+) => (\S+)", self.run("ldd", binary, **variables))
        return {name: Path(path).resolve() for name, path in found}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    assert WHEEL, "there is no wheel; run `make test-wheel`"
    return Environment(tmp_path_factory.mktemp("wheel"), f"{WHEEL}[cuda]")


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("git"), f"git+{ROOT.as_uri()}")


@pytest.fixture(params=["wheel", "git"])
def installed(request):
    return request.getfixturevalue(request.param)


def test_python_and_the_command_give_lerobots_actions(installed, small, fixtures, make_request):
    case = fixtures / "pi05/three_cameras"
    installed.run("python", "-c", ACT, small, case)
    actions = np.load(installed.folder / "actions.npy")
    assert score(actions, np.load(case / "expected_small.npy"))[1] <= 1e-4

    request = make_request(small, case)
    installed.run("tachy", *request.arguments())
    assert np.array_equal(np.load(request.flags["--out"]), actions)


def test_the_demo_is_installed(installed):
    assert "of 3 episodes" in installed.run("tachy", "demo", "--episodes=3")
    assert installed.run("python", "-c", "import tachy; print(tachy.load('demo').metadata['tachy']['chunk'])") == "8\n"


def test_every_file_of_the_package_is_installed(installed):
    source = ROOT / "python/tachy"
    for file in source.rglob("*.*"):
        assert "__pycache__" in file.parts or (installed.package / file.relative_to(source)).exists()


def test_the_wheel_suits_every_python_and_carries_its_libraries(wheel):
    assert "-py3-none-manylinux" in WHEEL.name
    for binary in wheel.binaries:
        for name, path in wheel.libraries(binary).items():
            assert HOSTS_OWN.match(name) or wheel.folder in path.parents, name
    assert any("licenses/third-party/libsentencepiece" in name for name in zipfile.ZipFile(WHEEL).namelist())


def test_nvidias_wheel_is_found(wheel):
    # Without a GPU nothing opens NVRTC, so ask the loader where it would find it.
    for binary in wheel.binaries:
        assert wheel.folder in wheel.libraries(binary, LD_PRELOAD="libnvrtc.so.13")["libnvrtc.so.13"].parents
        assert "(RPATH)" in wheel.run("readelf", "--dynamic", binary), "NVRTC would not find its own second library"
