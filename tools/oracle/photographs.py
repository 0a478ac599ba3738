#!/usr/bin/env python3
"""A case whose frames are larger than any video's. Run as a script, it remakes LeRobot's answer on the small π0.5."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from pi05_checkpoint import SIZES, write_checkpoint

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"
ANSWER = FIXTURES / "lerobot/photographs.npy"


def write_case(folder: Path) -> Path:
    """The two-camera case with 24 megapixels in landscape and 18 in portrait. A wrong row or weight shows in noise."""
    shutil.copytree(FIXTURES / "pi05/two_cameras", folder)
    files = json.loads((folder / "case.json").read_text(encoding="utf-8"))["images"].values()
    tile = np.random.default_rng(0).integers(0, 256, (211, 101, 3), np.uint8)
    for file, (height, width) in zip(files, [(4000, 6000), (5184, 3456)], strict=True):
        Image.fromarray(np.tile(tile, (25, 60, 1))[:height, :width]).save(folder / file, compress_level=1)
    return folder


if __name__ == "__main__":
    from pi05_reference import Reference

    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(Path(scratch, "model"), 1, SIZES["small"])
        np.save(ANSWER, Reference(Path(scratch, "model")).actions(write_case(Path(scratch, "case"))))
