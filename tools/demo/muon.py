"""Muon (Jordan and others, 2024). PyTorch's own works in bfloat16, which takes most CPUs as long as the model does."""

from collections.abc import Iterable

import torch


def orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Moves every singular value near to 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """For matrices. At one learning rate, its steps have the size of AdamW's."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self) -> None:
        (group,) = self.param_groups
        for matrix in (matrix for matrix in group["params"] if matrix.grad is not None):
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix.grad))
            ahead = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)
            matrix.data.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.data.sub_(orthogonalise(ahead), alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)
