"""The reference libraries' image, sound and video models, with SYNTHETIC weights. Each module is a preset's."""

from pathlib import Path
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

# "shallow" has the published widths and fewer layers, so that float32 fits a GPU. "tiny" tries a script on a CPU.
Size = Literal["full", "shallow", "tiny"]


class Reference(Protocol):
    """Each module has a class `Peer` of this form."""

    options: dict[str, Any]  # Of `tachy.load_model`,
    request: dict[str, Any]  # and of its `run`: the same work as `answer`, with the same noise.
    result: str  # The key of the result that is compared.
    bench_flags: list[str]  # With which `tachy bench` times that work.
    figure: str  # The key of its JSON that holds the time: "p50_ms", "step_ms" or "total_s".

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        """The weights are seeded, and are the same bf16 values in any `dtype`."""

    def save(self, folder: Path) -> None:
        """As the published checkpoint is laid out."""

    def answer(self) -> NDArray[Any]: ...

    def time(self) -> float:
        """Runs once, and gives the reference's own `figure`."""
