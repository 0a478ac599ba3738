# make                    the program, build/tachy; the library; and the Python package, for PYTHONPATH=build/python
# make demo               a small trained policy at a toy task
# make test               the tests; those that need a GPU skip without one, and any other skip fails
# make test-integrations  the tests with the real LeRobot, Ray, Orbax and agent libraries; it needs micromamba, mamba or conda
# make bundle             build/bundle, a folder that runs on other Linux machines
# make wheel              build/dist/*.whl, which carries its shared libraries
# make test-wheel         install that wheel, the last commit through git and the client alone, and use each; it needs conda too
# make arm-wheel          a wheel for Jetson and other 64-bit Arm machines, cross-compiled on Debian 12
# make test-arm-wheel     run the demo and the parity cases from that wheel, under QEMU
# make reliability        fuzzers, sanitizers and a server under load
# make lint               formatting, clang-tidy, ruff and mypy
# make format             rewrite the sources as lint wants them
# make setup              the packages that building needs
#
# On Debian and Ubuntu every target but the first installs what it lacks, from the lists in packages/.

BUILD ?= build
JOBS ?= $(shell nproc)

VENV := $(abspath $(BUILD))/venv
# The engine opens NVRTC at run time; NVIDIA's wheel of it lets the tests compile every kernel without the toolkit.
NVRTC = $$(echo $(VENV)/lib/python3*/site-packages/nvidia/cu13/lib)
IN_VENV = PATH="$(VENV)/bin:$$PATH" LD_LIBRARY_PATH="$(NVRTC)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"
PYTHON = $(VENV)/bin/python
PYTEST = $(IN_VENV) TACHY=$(abspath $(BUILD))/tachy $(PYTHON) -m pytest -o pythonpath="tools/oracle $(BUILD)/python"
INTEGRATIONS := $(abspath $(BUILD))/integrations
CONDA ?= $(firstword $(foreach client,micromamba mamba conda,$(shell command -v $(client))))
CONDA_CREATE = $(or $(CONDA),$(error this needs micromamba, mamba or conda; install one, or name it as CONDA=)) \
  create --yes --quiet --override-channels --channel conda-forge --file $<
ARM := $(abspath $(BUILD))/aarch64
SOURCES = $(shell find examples include src tests tools -regex '.*\.\(c\|cpp\|cuh\|h\|hpp\)')

# Packaging compiles a copy of the sources in a temporary folder. With that folder below this one, and the copy built in
# its own build/, ccache sees the paths that it has seen before.
export CCACHE_BASEDIR := $(CURDIR)
FROM_CCACHE = SKBUILD_BUILD_DIR=build CXX=$${CXX:-c++}

.PHONY: tachy demo test test-integrations bundle wheel test-wheel arm-wheel test-arm-wheel
.PHONY: reliability lint format setup setup-arm setup-lint configure
# Set-up comes before building; the build itself runs JOBS compilers.
.NOTPARALLEL:

tachy: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target tachy tachy_library

demo: setup $(VENV)/python.txt tachy
	$(IN_VENV) $(BUILD)/tachy demo --out $(BUILD)/demo.svg

test: setup $(VENV)/python.txt $(VENV)/python-serve.txt configure
	cmake --build $(BUILD) --parallel $(JOBS)
	$(IN_VENV) ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	$(PYTEST) tests

# Each of Ray Serve's replicas listens on every interface, whatever the settings, and agent libraries can send traces.
# So these tests get only loopback.
test-integrations: PYTHON = unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' - $(INTEGRATIONS)/bin/python
test-integrations: setup $(INTEGRATIONS)/python-integrations.txt tachy
	@tools/install-debian.sh packages/debian-integrations.txt
	cmake --build $(BUILD) --parallel $(JOBS) --target scripted_server
	$(PYTEST) tests/python/integrations tests/serve/integrations

bundle: setup tachy
	tools/bundle.sh $(BUILD)

wheel: bundle $(VENV)/python-wheel.txt
	rm -rf $(BUILD)/dist/*$$(uname -m).whl $(BUILD)/unrepaired
	$(FROM_CCACHE) TMPDIR=$(abspath $(BUILD)) $(VENV)/bin/pyproject-build --outdir $(BUILD)/unrepaired \
	  --config-setting cmake.define.TACHY_NOTICES=$(abspath $(BUILD))/bundle/licenses
	$(IN_VENV) auditwheel repair --wheel-dir $(BUILD)/dist $(BUILD)/unrepaired/*.whl

test-wheel: wheel $(VENV)/python.txt $(BUILD)/x86_64/conda-x86_64.txt
	$(FROM_CCACHE) $(PYTEST) tests/wheel -k 'not aarch64'

arm-wheel: setup-arm $(ARM)/debian.txt $(VENV)/python-wheel.txt
	rm -rf $(BUILD)/dist/*aarch64.whl $(ARM)/unrepaired
	TACHY_SYSROOT=$(ARM)/sysroot _PYTHON_HOST_PLATFORM=linux-aarch64 CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	  $(VENV)/bin/pyproject-build --wheel --outdir $(ARM)/unrepaired --config-setting build-dir=$(ARM)/objects \
	  --config-setting cmake.define.CMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/aarch64.cmake \
	  --config-setting cmake.define.TACHY_NOTICES=$(ARM)/licenses
	$(IN_VENV) auditwheel repair --wheel-dir $(BUILD)/dist $(ARM)/unrepaired/*.whl \
	  --ldpaths $(ARM)/sysroot/lib/aarch64-linux-gnu:$(ARM)/sysroot/usr/lib/aarch64-linux-gnu

test-arm-wheel: arm-wheel $(VENV)/python.txt $(ARM)/conda-aarch64.txt
	$(PYTEST) tests/wheel/test_ubuntu_22_04.py -k aarch64 -rP

reliability: setup $(VENV)/python.txt $(VENV)/python-serve.txt tachy
	$(IN_VENV) tools/reliability.sh $(BUILD)

lint: setup-lint
	clang-format-19 --dry-run --Werror $(SOURCES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	cmake -S . -B $(BUILD)/lint --log-level=WARNING -DTACHY_UNITY=OFF
	printf '%s\n' $(filter src/%.cpp tests/%.cpp tools/%.cpp,$(SOURCES)) | xargs -n 1 -P $(JOBS) \
	  clang-tidy-22 -p $(BUILD)/lint --quiet --extra-arg=-I$(CURDIR)/include
	clang-tidy-22 --quiet $(filter examples/%,$(SOURCES)) -- -I$(CURDIR)/include

format: setup-lint
	clang-format-19 -i $(SOURCES)
	$(VENV)/bin/ruff check --select I --fix
	$(VENV)/bin/ruff format

setup:
	@tools/install-debian.sh packages/debian.txt

setup-lint: setup $(VENV)/python.txt $(VENV)/python-serve.txt $(VENV)/python-lint.txt
	@tools/install-debian.sh packages/debian-lint.txt

setup-arm: setup
	@tools/install-debian.sh packages/debian-arm.txt

configure:
	CMAKE_GENERATOR=Ninja cmake -S . -B $(BUILD) --log-level=WARNING

# openpi's client asks for NumPy 1 but runs on NumPy 2, so its list names all that it needs.
$(VENV)/python-serve.txt: PIP_FLAGS = --no-deps

# The environment keeps a copy of each list that it has installed.
$(VENV)/%.txt: packages/%.txt
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --requirement $<
	cp $< $@

$(ARM)/debian.txt: packages/debian.txt tools/arm-sysroot.sh
	tools/arm-sysroot.sh $(ARM)
	cp $< $@

# An old Linux for each wheel to run on.
$(BUILD)/x86_64/conda-x86_64.txt: packages/conda-x86_64.txt
	CONDA_SUBDIR=linux-64 $(CONDA_CREATE) --prefix $(abspath $(@D))/system
	cp $< $@

$(ARM)/conda-aarch64.txt: packages/conda-aarch64.txt
	CONDA_SUBDIR=linux-aarch64 CONDA_OVERRIDE_GLIBC=2.34 $(CONDA_CREATE) --prefix $(@D)/system
	cp $< $@

# LeRobot needs a newer Python than Debian 12 has, and PyPI's PyTorch comes with gigabytes of CUDA.
$(INTEGRATIONS)/python-integrations.txt: packages/conda-integrations.txt packages/python-integrations.txt
	rm -rf $(INTEGRATIONS)
	$(CONDA_CREATE) --prefix $(INTEGRATIONS)
	$(INTEGRATIONS)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps \
	  --requirement packages/python-integrations.txt
	cp packages/python-integrations.txt $@
