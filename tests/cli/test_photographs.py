"""Frames of tens of megapixels, against LeRobot on the small SYNTHETIC checkpoint."""

import numpy as np

from photographs import ANSWER, write_case
from pi05 import score


def test_actions_are_lerobots(make_request, small, tmp_path, device):
    request = make_request(small, write_case(tmp_path / "case"))
    request.flags |= {"--device": device, "--precision": "fp32"}
    assert score(request.actions(), np.load(ANSWER))[1] <= 1e-4
