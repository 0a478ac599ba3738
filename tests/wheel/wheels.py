"""What the tests of the wheels share."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# What manylinux leaves to the host.
HOSTS_OWN = re.compile(r"lib(c|dl|gcc_s|m|mvec|pthread|resolv|rt|stdc\+\+|z)\.so")
ACT = """
import json, pathlib, sys, numpy, tachy
case = pathlib.Path(sys.argv[2])
fields = json.loads((case / "case.json").read_bytes())
images = {key: (case / file).read_bytes() for key, file in fields["images"].items()}
policy = tachy.load(sys.argv[1], device="cpu")
numpy.save("actions.npy", policy.act(images, fields["state"], fields["prompt"], numpy.load(case / "noise.npy")))
"""
