"""Each folder of src/ includes only the folders below it, and only the registry knows of models."""

import re
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[1] / "src"
# What a folder builds on. It may also include whatever those may, except for models.
USES = {
    "core": [],
    "quant": ["core"],
    "io": ["quant"],
    "graph": ["quant"],
    "nn": ["graph"],
    "plan": ["graph"],
    "backends": ["plan"],
    "engine": ["backends", "io", "nn"],
    "tasks": ["engine"],
    "models": ["tasks"],
    "registry": ["models"],
    "tools": ["tasks"],
    "demo": ["tasks"],
    "serve": ["registry", "tools"],
    "capi": ["registry", "tools"],
    "cli": ["demo", "serve"],
}


def allowed(folder: str) -> set[str]:
    inherited = {each for used in USES[folder] for each in allowed(used)} - {"models"}
    return {folder, *USES[folder], *inherited}


def violations(sources: Path) -> list[tuple[str, str]]:
    """Each file, with what it must not include. A path through ".." could reach any folder."""
    found = []
    for file in sorted(file.relative_to(sources) for file in sources.rglob("*") if file.is_file()):
        forbidden = (USES.keys() - allowed(file.parts[0])) | {".."}
        included = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', (sources / file).read_text("utf-8"), re.MULTILINE)
        found += [(str(file), path) for path in included if Path(path).parts[0] in forbidden or "/../" in path]
    return found


def test_every_folder_has_a_rule() -> None:
    assert {folder.name for folder in SOURCES.iterdir()} == USES.keys()


def test_the_sources_keep_to_their_layers() -> None:
    assert violations(SOURCES) == []


@pytest.mark.parametrize(
    ("folder", "path"),
    [
        *((folder, "models/pi05/pi05.h") for folder in sorted(USES.keys() - {"models", "registry"})),
        ("tools", "registry/registry.h"),
        ("tasks", "tools/command.h"),
        ("engine", "tasks/vision/embedder.h"),
        ("backends", "nn/layers.h"),
        ("cli", "../models/pi05/pi05.h"),
        ("cli", "cli/../models/pi05/pi05.h"),
    ],
)
def test_a_violation_is_found(tmp_path: Path, folder: str, path: str) -> None:
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "file.cpp").write_text(f'#include "core/error.h"\n#include "{path}"\n', encoding="utf-8")
    assert violations(tmp_path) == [(f"{folder}/file.cpp", path)]
