"""The program on a stand-in for NVIDIA's driver, which runs no kernel, with real releases of NVRTC."""

import importlib.metadata
import json
import os
import subprocess

import pytest

WHEELS = {"12.6": ("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib"), "13.0": ("nvidia-cuda-nvrtc", "nvidia/cu13/lib")}


@pytest.fixture
def use_gpu(program, tmp_path, monkeypatch):
    """`nvrtc` names real releases; without any, a stand-in compiles nothing."""

    def use(capability, multiprocessors=16, cuda=13000, integrated=False, free_mb=100_000, nvrtc=()):
        folders = [importlib.metadata.distribution(WHEELS[name][0]).locate_file(WHEELS[name][1]) for name in nvrtc]
        folders += [program.parent / "stand_in" / name for name in ("driver", "cublaslt", "cudnn", "nvrtc")]
        monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(map(str, folders)))
        monkeypatch.setenv("STAND_IN_GPU", f"{capability} {multiprocessors} {cuda} {integrated:d} {free_mb}")
        monkeypatch.setenv("TACHY_CACHE", str(tmp_path / "cache"))

    return use


@pytest.mark.parametrize(
    ("capability", "cuda", "chosen"),
    [
        (87, 12060, "12.6, compiling for sm_87"),
        (89, 12040, "12.6,"),
        (89, 13000, "13.0,"),
        (110, 13000, "13.0, compiling for sm_110a"),
    ],
)
def test_nvrtc_suits_the_driver(tachy, use_gpu, capability, cuda, chosen):
    use_gpu(capability, cuda=cuda, nvrtc=["12.6", "13.0"])
    result = tachy("doctor")
    assert result.returncode == 0, result.stdout
    assert f"NVRTC       {chosen}" in result.stdout
    assert "not checked yet" in result.stdout


@pytest.mark.parametrize(
    ("capability", "advice"),
    [(90, "nvidia-cuda-nvrtc-cu12>=12.9"), (120, "nvidia-cuda-nvrtc-cu12>=12.8"), (110, "driver 580")],
)
def test_an_unfit_nvrtc_is_refused_with_what_to_install(tachy, use_gpu, capability, advice):
    use_gpu(capability, 132, cuda=12080, nvrtc=["12.6", "13.0"])
    for command in (["doctor"], ["bench", "demo"]):
        result = tachy(*command)
        assert result.returncode == 1
        [line] = [line for line in (result.stdout + result.stderr).splitlines() if "NVRTC" in line]
        for words in ("12.6 is too old", "13.0 is too new for this driver", advice):
            assert words in line
        assert "#include" not in result.stderr


def test_a_jetson_starts_with_its_memory_full_of_page_cache(tachy, use_gpu, monkeypatch):
    monkeypatch.setenv("TACHY_CHECK_KERNELS", "never")
    use_gpu(110, 20, integrated=True, free_mb=3)
    assert tachy("bench", "demo", "--requests", 1).returncode == 0
    use_gpu(120, 170, free_mb=3)
    assert "too little GPU memory" in tachy("bench", "demo", "--requests", 1).stderr


def test_stages_load_in_turn_in_the_memory_that_inspect_names(tachy, use_gpu, flux, monkeypatch):
    monkeypatch.setenv("TACHY_CHECK_KERNELS", "never")
    model = flux("flux2-dev"), "--size=32x32", "--tokens=48"
    memory, alone = (
        json.loads(tachy("inspect", *model, "--json", *flags).stdout)["memory"]["bf16"]
        for flags in ([], ["--low-memory"])
    )
    assert alone["bytes_while_loading"] == memory["bytes_in_stages"] < memory["bytes"]
    assert f"{memory['bytes_in_stages'] / 1e9:.2f} GB if its stages load in turn" in tachy("inspect", *model).stdout

    def bench(free_bytes):
        use_gpu(90, 132, free_mb=free_bytes // 2**20 + 1)
        return tachy("bench", *model, "--steps=1", "--requests=1", "--json")

    for_kernels = 100_000_000
    whole, in_turn = (bench(memory[key] + for_kernels) for key in ("bytes_while_loading", "bytes_in_stages"))
    assert (whole.returncode, in_turn.returncode) == (0, 0), whole.stderr + in_turn.stderr
    assert json.loads(whole.stdout)["allocations"] == 0 < json.loads(in_turn.stdout)["allocations"]
    assert "stages in turn" in in_turn.stderr
    assert "stages in turn" not in whole.stderr
    assert "the model's largest stage needs" in bench(memory["bytes_in_stages"] - 2**20).stderr


def test_a_new_gpu_that_computes_nothing_gives_no_actions(tachy, use_gpu):
    use_gpu(89)
    result = tachy("bench", "demo", "--views", 1)
    assert (result.returncode, result.stdout) == (1, "")
    assert "passes its check" in result.stderr
    doctor = tachy("doctor")
    assert doctor.returncode == 1
    assert "never used" in doctor.stdout


@pytest.mark.parametrize(
    ("flags", "words"), [([], "the back ends differ: in step 0"), (["--all-lengths"], "relative L2")]
)
def test_verify_fails_on_a_gpu_that_computes_nothing(tachy, use_gpu, flags, words):
    use_gpu(90, 132)
    result = tachy("verify", "demo", *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_doctor_without_a_gpu(tachy, no_gpu):
    result = tachy("doctor")
    assert result.returncode == 1
    assert "none to run on" in result.stdout


def test_plan_gives_a_named_gpus_floor(tachy, small):
    def floor(*flags):
        lines = tachy("plan", small, "--precision", "int8", *flags).stdout.splitlines()
        return float(next(line for line in lines if line.startswith("total")).split()[-1])

    floors = [floor("--gpu", name) for name in ("h100", "RTX 5090", "rtx4090", "thor", "orin")]
    assert floors == sorted(set(floors))
    assert floors[0] == floor()
    assert "has no FP8" in tachy("plan", small, "--gpu", "orin", "--precision", "fp8").stderr
    assert "expected one of h100" in tachy("plan", small, "--gpu", "4090").stderr


def test_jetpack_6s_nvrtc_compiles_for_orin(program, use_gpu, monkeypatch):
    use_gpu(87, cuda=12060, nvrtc=["12.6"])
    monkeypatch.delenv("TACHY_CACHE")  # Compiling is slow, so the usual cache keeps the kernels.
    command = [program.parent / "cuda_tests", "--gtest_filter=*sm87*"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=program.parent)
    assert "PASSED  ] 1 test" in result.stdout, result.stdout + result.stderr
