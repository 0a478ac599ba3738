"""Muon (Jordan and others, 2024). PyTorch's own works in bfloat16, which takes most CPUs as long as the model does."""

from collections import defaultdict
from collections.abc import Iterable

import torch


def orthogonalise(matrices: torch.Tensor) -> torch.Tensor:
    """Moves every singular value of each matrix near to 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """For matrices. At one learning rate, its steps have the size of AdamW's."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        """Matrices of one shape step together, as on a GPU the launches take longer than the arithmetic."""
        (group,) = self.param_groups
        shapes = defaultdict(list)
        for matrix in (matrix for matrix in group["params"] if matrix.grad is not None):
            shapes[matrix.shape].append(matrix)
        for shape, matrices in shapes.items():
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            changes = orthogonalise(gradients.lerp(momentum.lerp_(gradients, 0.05), 0.95))
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(matrices, changes.unbind(), alpha=group["lr"] * 0.2 * max(shape) ** 0.5)
