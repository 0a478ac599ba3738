"""Each wheel on Ubuntu 22.04, which JetPack 6 is too. `make test-wheel` runs x86_64, and `make test-arm-wheel` aarch64.

conda-forge has no glibc 2.35, so the wheels run on its 2.34, with Ubuntu's Python 3.10. The weights are SYNTHETIC,
but for the demo's.
"""

import email
import json
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from packaging.requirements import Requirement
from wheels import ACT, HOSTS_OWN, ROOT

from pi05 import score

# The newest symbol versions of Ubuntu 22.04's glibc, libstdc++, libgcc and zlib.
NEWEST = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0), "ZLIB": (1, 2, 9)}
# Highway chooses its code by the processor: NEON on the first, and on the others SVE2 of two widths.
ARM_CPUS = {"orin": "cortex-a76", "thor": "max,sve128=on", "wide": "max,sve512=on"}
LIMITS = {"fp32": 1e-4, "bf16": 0.02, "fp8": 0.10, "int8": 0.10}


def pip_install(machine, folder, *requirements):
    """Only what pip would take on Ubuntu 22.04."""
    tags = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", *(f"_2_{minor}" for minor in range(17, 36)))]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "--only-binary=:all:"]
    subprocess.run([*pip, "--python-version=3.10", *tags, "--target", folder, *requirements], check=True)


class System:
    """A wheel that is installed on an old system."""

    def __init__(self, machine, build, folder):
        self.machine, self.folder, self.prefix = machine, folder, build / machine / "system"
        [self.wheel] = build.glob(f"dist/*{machine}.whl")
        pip_install(machine, folder, "--constraint", ROOT / "packages/python.txt", self.wheel)
        self.root = self.prefix / f"{machine}-conda-linux-gnu/sysroot"
        self.libraries = f"{self.root}/lib64:{self.prefix}/lib"
        self.program, self.python = folder / "tachy/bin/tachy", self.prefix / "bin/python3.10"

    def run(self, *command, cpu="orin", root=None, **variables):
        if self.machine == "aarch64":
            launcher = ["qemu-aarch64", "-cpu", ARM_CPUS[cpu], "-L", root or self.root]
            launcher += ["-E", f"LD_LIBRARY_PATH={self.libraries}:/usr/lib/aarch64-linux-gnu"]
        else:
            # The program finds its files by /proc/self/exe, which will be the loader.
            loader = shutil.copy(self.root / "lib64/ld-linux-x86-64.so.2", self.program.parent)
            launcher = [loader, "--inhibit-cache", "--library-path", self.libraries]
        variables |= {"PATH": "/usr/bin:/bin", "PYTHONPATH": self.folder, "OMP_WAIT_POLICY": "passive"}
        return subprocess.check_output([*launcher, *command], cwd=self.folder, env=variables, text=True, timeout=1200)

    def act(self, request, cpu="orin"):
        self.run(self.program, *request.arguments(), cpu=cpu)
        return np.load(request.flags["--out"])


@pytest.fixture(scope="module", params=["x86_64", "aarch64"])
def system(request, program, tmp_path_factory):
    return System(request.param, program.parent, tmp_path_factory.mktemp(request.param))


on_arm = pytest.mark.parametrize("system", ["aarch64"], indirect=True)


def too_new(binary, bundled=()):
    """The libraries and symbol versions that it needs and Ubuntu 22.04 lacks."""
    text = subprocess.check_output(["readelf", "--wide", "--dynamic", "--version-info", binary], text=True)
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", text)
    lacking = [name for name in needed if not (name in bundled or HOSTS_OWN.match(name) or name.startswith("ld-linux"))]
    for family, version in re.findall(r"Name: ([A-Z]+)_(\S+) +Flags", text):
        numbers = tuple(map(int, re.findall(r"\d+", version)))
        if family in NEWEST and (not numbers or numbers > NEWEST[family]):
            lacking.append(f"{family}_{version}")
    return lacking


def test_nothing_needs_a_newer_system(system):
    assert int(re.search(r"-py3-none-manylinux_2_(\d+)_", system.wheel.name)[1]) <= 35
    bundled = {file.name: file for file in (system.folder / "tachy.libs").iterdir()}
    assert any(name.startswith("libsentencepiece") for name in bundled)
    for binary in (system.program, system.folder / "tachy/lib/libtachy.so.1", *bundled.values()):
        assert too_new(binary, bundled) == [], binary.name


@pytest.mark.parametrize("system", ["x86_64"], indirect=True)
def test_a_program_for_glibc_2_36_fails_both_checks(system, tmp_path):
    source = "#include <stdlib.h>\nint main() { return arc4random() & 0; }"
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "new"], input=source, text=True, check=True)
    assert too_new(tmp_path / "new") == ["GLIBC_2.36"]
    with pytest.raises(subprocess.CalledProcessError):
        system.run(tmp_path / "new")


def test_the_demo_succeeds(system):
    assert json.loads(system.run(system.program, "demo", "--episodes=3", "--device=cpu", "--json"))["successes"] == 3


def test_python_gives_lerobots_actions(system, small, fixtures):
    case = fixtures / "pi05/three_cameras"
    report = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'), os.uname().machine, sys.version[:4])"
    assert system.run(system.python, "-c", ACT + report, small, case) == f"glibc 2.34 {system.machine} 3.10\n"
    assert score(np.load(system.folder / "actions.npy"), np.load(case / "expected_small.npy"))[1] <= LIMITS["fp32"]


@on_arm
@pytest.mark.parametrize(
    ("model", "name", "precision", "cpu"),
    [
        ("pi05", "two_cameras", "fp32", "thor"),
        ("pi05", "non_square", "fp32", "wide"),
        ("pi05", "two_cameras", "bf16", "orin"),
        ("pi05", "two_cameras", "int8", "orin"),
        ("pi05", "non_square", "fp8", "thor"),
        ("pi0", "two_cameras", "fp32", "orin"),
    ],
)
def test_parity(system, make_request, small, small_pi0, fixtures, model, name, precision, cpu):
    case = fixtures / "pi05" / name
    request = make_request(small if model == "pi05" else small_pi0, case)
    request.flags["--precision"] = precision
    expected = np.load(case / ("expected_small.npy" if model == "pi05" else "expected_pi0_small.npy"))
    error = score(system.act(request, cpu), expected, model)[1]
    print(f"{model} {name} {precision} on {cpu}: relative L2 error {error:.1e}")
    assert error <= LIMITS[precision]


@on_arm
def test_only_a_jetson_goes_without_nvidias_wheels(system):
    # They are built for servers, and the run path would prefer them to JetPack's own libraries.
    with zipfile.ZipFile(system.wheel) as wheel:
        metadata = email.message_from_bytes(wheel.read(next(n for n in wheel.namelist() if n.endswith("/METADATA"))))
    nvidias = [Requirement(line) for line in metadata.get_all("Requires-Dist") if line.startswith("nvidia")]
    assert nvidias
    for kernel, wanted in {"5.15.148-tegra": False, "6.8.12-tegra": False, "6.11.0-1016-nvidia": True}.items():
        hosts = [{"platform_release": kernel, "extra": extra} for extra in metadata.get_all("Provides-Extra")]
        assert {any(map(each.marker.evaluate, hosts)) for each in nvidias} == {wanted}, kernel


@on_arm
@pytest.mark.parametrize(
    ("nvrtc", "gpu", "cuda", "words"),
    [
        ("nvidia-cuda-nvrtc-cu12==12.6.85", "87 16", 12060, "12.6, compiling for sm_87"),
        ("nvidia-cuda-nvrtc==13.0.88", "110 20", 13000, "13.0, compiling for sm_110a"),
    ],
    ids=["orin", "thor"],
)
def test_jetpacks_libraries_are_found(system, tmp_path, nvrtc, gpu, cuda, words):
    """In JetPack's folders, a real NVRTC and stand-ins for the rest. QEMU looks for each file below `root` first."""
    root = tmp_path / "root"
    (toolkit := root / "usr/local/cuda/lib64").mkdir(parents=True)
    (libraries := root / "usr/lib/aarch64-linux-gnu").mkdir(parents=True)
    (root / "lib").symlink_to(system.root / "lib")
    pip_install(system.machine, tmp_path / "nvrtc", nvrtc)
    for file in (tmp_path / "nvrtc").rglob("libnvrtc*"):
        file.rename(toolkit / file.name)

    def build(source, library, *flags):
        compiler = ["aarch64-linux-gnu-g++", "-std=c++20", "-shared", "-fPIC", f"-I{ROOT}/src"]
        subprocess.run([*compiler, source, *flags, "-o", library], check=True)

    stand_ins = ROOT / "tests/backends/stand_in/libraries"
    build(stand_ins / "driver.cpp", libraries / "libcuda.so.1", "-Wl,-soname,libcuda.so.1")
    build(stand_ins / "cublaslt.cpp", toolkit / f"libcublasLt.so.{cuda // 1000}", libraries / "libcuda.so.1")
    build(stand_ins / "cudnn.cpp", libraries / "libcudnn.so.9")

    trace = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": tmp_path / "loaded"}
    report = system.run(system.program, "doctor", root=root, STAND_IN_GPU=f"{gpu} {cuda} 1", HOME=tmp_path, **trace)
    assert words in report
    assert re.search(r"cuBLASLt +\d", report)
    # The stand-in for cuDNN has too few functions to be reported as usable.
    assert "calling init: /usr/lib/aarch64-linux-gnu/libcudnn.so.9" in next(tmp_path.glob("loaded.*")).read_text()
