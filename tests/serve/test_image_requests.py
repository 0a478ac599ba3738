"""Image files that a client sends, as the recording shows them. The weights are synthetic."""

import io

import numpy as np
import pytest
from harness import BASE, Server, observation
from PIL import Image, ImageOps
from test_recordings import blocks, verdicts


def sideways(kind, size=None):
    image, file, tags = Image.fromarray(observation()[BASE]), io.BytesIO(), Image.Exif()
    tags[0x0112] = 6
    image.resize(size or image.size, Image.Resampling.NEAREST).save(file, kind, exif=tags)
    return file.getvalue()


def test_files_are_recorded_upright_and_replay(tachy, tiny, tmp_path):
    files = [*map(sideways, ("JPEG", "PNG", "WEBP", "BMP")), sideways("JPEG", (6000, 4000))]
    with Server(tiny, "--record", tmp_path / "recording") as server:
        client = server.client()
        for file in files:
            client.infer(observation() | {BASE: file})
    _, *records = blocks(tmp_path / "recording/000001.tachy")
    for file, record in zip(files, records, strict=True):
        assert np.array_equal(record["images"][BASE], ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert verdicts(tachy("replay", tiny, tmp_path / "recording", "--device", "cpu")) == (len(files), 0, 0)


@pytest.mark.parametrize("kind", ["WEBP", "BMP"])
def test_a_file_under_a_misspelt_key_is_noticed(client, kind):
    request = {key: value for key, value in observation().items() if key != BASE}
    with pytest.raises(RuntimeError, match="'bsae' is unknown"):
        client.infer(request | {"bsae": sideways(kind)})
