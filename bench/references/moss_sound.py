"""MOSS-SoundEffect 2 in its makers' code, from a prompt to samples. It needs their checkout, diffusers and ftfy.

Their transformer runs under `torch.compile`, unless TORCHDYNAMO_DISABLE=1 is set, as their own scripts set it.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from references import Size

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))
import moss_sound
from flux_text import Encoder


def published(text_layers: int, layers: int) -> moss_sound.Size:
    transformer = {"dim": 1536, "ffn_dim": 8960, "num_heads": 12, "num_layers": layers}
    decoder = {"latent_dim": 128, "decoder_dim": 2048, "decoder_rates": [8, 5, 4, 3, 2]}
    return moss_sound.Size(Encoder(text_layers, 2048, 6144, 16, 128, 8), transformer, decoder, 48_000)


class Peer:
    result = "audio"
    figure = "total_s"

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        if checkout is None:
            raise SystemExit("give a checkout of OpenMOSS/MOSS-TTS, as --checkout moss-sound=PATH")
        sizes = {"full": published(28, 30), "shallow": published(2, 4), "tiny": moss_sound.TINY}[size]
        seconds, steps = {"full": (30, 100), "shallow": (30, 8), "tiny": (3, 2)}[size]
        reference = moss_sound.import_reference(checkout)
        self.folder = tempfile.TemporaryDirectory()
        path = moss_sound.write_checkpoint(Path(self.folder.name), seconds, sizes, moss_sound.list_tensors(sizes))
        self.pipeline = moss_sound.load_pipeline(reference, path, sizes, device, dtype)
        self.call = {"prompt": "Rain on a tin roof", "seconds": seconds, "steps": steps}
        self.options: dict[str, Any] = {}
        self.request: dict[str, Any] = self.call | {"noise": moss_sound.noise_of(self.pipeline)}
        self.bench_flags = [f"--seconds={seconds}", f"--steps={steps}"]

    def save(self, folder: Path) -> None:
        shutil.copytree(self.folder.name, folder, dirs_exist_ok=True)

    def answer(self) -> NDArray[Any]:
        return moss_sound.run_pipeline(self.pipeline, self.call)

    def time(self) -> float:
        start = time.perf_counter()
        self.answer()
        return time.perf_counter() - start
