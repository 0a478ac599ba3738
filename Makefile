# make          the program, build/tachy
# make demo     actions from a small synthetic checkpoint
# make test     every test; none needs a GPU
# make bundle   build/bundle, a folder that runs on other Linux machines
# make lint     formatting, clang-tidy, ruff and mypy
# make format   rewrite the sources as lint wants them
# make setup    the packages that building needs
#
# On Debian and Ubuntu every target but the first installs what it lacks, from the lists in packages/.

BUILD ?= build
JOBS ?= $(shell nproc)

VENV := $(abspath $(BUILD))/venv
# The engine opens NVRTC at run time; NVIDIA's wheel of it lets the tests compile every kernel without the toolkit.
NVRTC = $$(echo $(VENV)/lib/python3*/site-packages/nvidia/cu13/lib)
IN_VENV = PATH="$(VENV)/bin:$$PATH" LD_LIBRARY_PATH="$(NVRTC)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"
SOURCES = $(shell find src tests -name '*.cpp' -o -name '*.h' -o -name '*.cuh')

.PHONY: tachy demo test bundle lint format setup setup-lint configure
# Set-up comes before building; the build itself runs JOBS compilers.
.NOTPARALLEL:

tachy: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target tachy

demo: setup $(VENV)/python.txt tachy
	@$(IN_VENV) tools/demo.sh $(BUILD)/tachy $(BUILD)/demo

test: setup $(VENV)/python.txt $(VENV)/python-serve.txt configure
	cmake --build $(BUILD) --parallel $(JOBS)
	$(IN_VENV) ctest --test-dir $(BUILD) --output-on-failure --no-tests=error
	$(IN_VENV) TACHY=$(abspath $(BUILD))/tachy pytest tests

bundle: setup tachy
	tools/bundle.sh $(BUILD)/tachy $(BUILD)

lint: setup-lint configure
	clang-format-19 --dry-run --Werror $(SOURCES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	printf '%s\n' $(filter %.cpp,$(SOURCES)) | xargs -n 1 -P $(JOBS) clang-tidy-19 -p $(BUILD) --quiet

format: setup-lint
	clang-format-19 -i $(SOURCES)
	$(VENV)/bin/ruff check --select I --fix
	$(VENV)/bin/ruff format

setup:
	@tools/install-debian.sh packages/debian.txt

setup-lint: setup $(VENV)/python.txt $(VENV)/python-lint.txt
	@tools/install-debian.sh packages/debian-lint.txt

configure:
	CMAKE_GENERATOR=Ninja cmake -S . -B $(BUILD) --log-level=WARNING

# openpi's client asks for NumPy 1 but runs on NumPy 2, so its list names all that it needs.
$(VENV)/python-serve.txt: PIP_FLAGS = --no-deps

# The environment keeps a copy of each list that it has installed.
$(VENV)/%.txt: packages/%.txt
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --requirement $<
	cp $< $@
