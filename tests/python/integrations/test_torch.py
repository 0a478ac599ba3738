import numpy as np
import torch


def test_tensors_give_what_arrays_do(policy, given, usual, device):
    images = {key: torch.tensor(frame, device=device).permute(2, 0, 1) / 255 for key, frame in given["images"].items()}
    state = torch.tensor(given["state"], device=device, requires_grad=True)
    assert np.array_equal(policy.act(**given | {"images": images, "state": state}), usual)
    noise = torch.tensor(given["noise"], device=device).bfloat16()
    assert np.array_equal(*(policy.act(**given | {"noise": form}) for form in (noise, noise.float().tolist())))
