"""Every image decodes to the pixels that Pillow gives, turned upright; or is refused by name."""

import io
import re
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

ORIENTATION = 0x0112
SOF, DHT, DQT, SOS, EOI = b"\xff\xc0", b"\xff\xc4", b"\xff\xdb", b"\xff\xda", b"\xff\xd9"


def noise(mode="RGB", size=(75, 37)):
    levels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 4), np.uint8)
    if mode in ("RGBA", "CMYK"):
        return Image.frombytes(mode, size, levels.tobytes())
    return Image.fromarray(levels[..., :3]).convert(mode)


def saved(kind, image=None, **options):
    file = io.BytesIO()
    (image or noise()).save(file, kind, **options)
    return file.getvalue()


def overwritten(data, marker, offset, new):
    at = data.index(marker) + offset
    return data[:at] + new + data[at + len(new) :]


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags[ORIENTATION] = orientation
    return tags.tobytes()


def png_text(key, text):
    chunks = PngInfo()
    chunks.add_itxt(key, text, zip=True)
    return saved("PNG", pnginfo=chunks)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def bmp(header_size, bits, pixels, masks=(), height=2):
    """Four pixels wide, in the layouts that Pillow reads but does not write."""
    header = struct.pack("<IiiHHI", header_size, 4, height, 1, bits, 3 if masks else 0).ljust(40, b"\0")
    header = (header + struct.pack(f"<{len(masks)}I", *masks)).ljust(header_size, b"\0")
    return b"BM" + struct.pack("<III", 14 + len(header) + len(pixels), 0, 14 + len(header)) + header + pixels


JPEG, PNG = saved("JPEG"), saved("PNG")
RESTARTS = saved("JPEG", restart_marker_blocks=1)
PROGRESSIVE = saved("JPEG", progressive=True)
XMP = '<rdf:Description tiff:Orientation="6"/>'
RAW_PROFILE = f"\nexif\n{len(exif(6)):8}\n{exif(6)[:9].hex()}\n{exif(6)[9:].hex()}\n"

SAME = {
    "jpeg": JPEG,
    "jpeg 4:4:4": saved("JPEG", subsampling="4:4:4"),
    "jpeg 4:2:2": saved("JPEG", subsampling="4:2:2"),
    "jpeg 4:4:1": overwritten(saved("JPEG", noise(size=(64, 64))), SOF, 11, b"\x14"),
    "jpeg progressive": PROGRESSIVE,
    "jpeg grey": saved("JPEG", noise("L")),
    "jpeg rgb": saved("JPEG", keep_rgb=True),
    "jpeg cmyk": saved("JPEG", noise("CMYK")),
    "jpeg ycck": overwritten(saved("JPEG", noise("CMYK")), b"Adobe", 11, b"\2"),
    "jpeg with an unknown transform": overwritten(saved("JPEG", keep_rgb=True), b"Adobe", 11, b"\7"),
    "jpeg with an unknown version": overwritten(JPEG, b"JFIF", 5, b"\2"),
    "jpeg with zeros for its scan's parameters": overwritten(JPEG, SOS, 11, bytes(3)),
    "jpeg without Huffman tables": JPEG[: JPEG.index(DHT)] + JPEG[JPEG.index(SOS) :],
    "jpeg padded in its header": JPEG.replace(DQT, b"\1\2\3" + DQT, 1),
    "jpeg padded before its end": JPEG[:-2] + bytes(99) + EOI,
    "jpeg padded before each restart": re.sub(rb"(?=\xff[\xd0-\xd7])", b"\0" * 11, RESTARTS),
    "jpeg padded between scans": PROGRESSIVE.replace(DHT, b"\1" * 11 + DHT),
    "jpeg padded in place of its end": JPEG[:-2] + bytes(99),
    "jpeg padded after its end": JPEG + bytes(99),
    "jpeg with a misnumbered restart": RESTARTS.replace(b"\xff\xd1", b"\xff\xd5", 1),
    "jpeg whose data is all zeros": saved("JPEG", Image.new("RGB", (256, 256), "grey"), optimize=True) + bytes(99),
    "jpeg with a second image": saved("MPO", save_all=True, append_images=[noise(size=(8, 8))]),
    "jpeg with broken exif": saved("JPEG", exif=exif(6)[:15]),
    "jpeg with orientation 0": saved("JPEG", exif=exif(0)),
    "jpeg with orientation 9": saved("JPEG", exif=exif(9)),
    "jpeg with little-endian exif": saved("JPEG", exif=exif(6, "<")),
    "jpeg with a 32-bit orientation": saved("JPEG", exif=exif(6, "<").replace(b"\x12\1\3\0", b"\x12\1\4\0")),
    "jpeg with xmp": saved("JPEG", xmp=XMP.encode()),
    "jpeg with exif over xmp": saved("JPEG", xmp=XMP.encode(), exif=exif(1)),
    "png grey": saved("PNG", noise("1")),
    "png without its last chunk": PNG[:-12],
    "png with exif last": PNG[:-12] + png_chunk(b"eXIf", exif(8)[6:]) + PNG[-12:],
    "png with exif as text": png_text("Raw profile type exif", RAW_PROFILE),
    "png with xmp": png_text("XML:com.adobe.xmp", "<tiff:Orientation>3</tiff:Orientation>"),
    "webp": saved("WEBP"),
    "webp lossless": saved("WEBP", lossless=True),
    "webp with alpha": saved("WEBP", noise("RGBA")),
    "webp lossless with alpha": saved("WEBP", noise("RGBA"), lossless=True),
    "webp animated": saved("WEBP", save_all=True, append_images=[ImageOps.flip(noise())]),
    "webp animated from a small frame": saved(
        "WEBP", ImageOps.expand(noise("RGBA"), 6), save_all=True, append_images=[noise("RGBA", (87, 49))]
    ),
    "webp with xmp": saved("WEBP", xmp=XMP.encode()),
    **{f"bmp {mode}": saved("BMP", noise(mode)) for mode in ("RGB", "RGBA", "P", "L", "1")},
    "bmp from the top": bmp(40, 24, bytes(range(24)), height=-2),
    "bmp version 5": bmp(124, 24, bytes(range(24))),
    "bmp with masks": bmp(124, 32, bytes(range(32)), (0xFF000000, 0xFF0000, 0xFF00, 0xFF)),
    **{
        f"{kind.lower()} with orientation {orientation}": saved(kind, exif=exif(orientation))
        for kind in ("JPEG", "PNG", "WEBP")
        for orientation in range(1, 9)
    },
}

WHOLE = {"jpeg": JPEG, "progressive": PROGRESSIVE, "png": PNG, "webp": SAME["webp"], "bmp": SAME["bmp RGB"]}
LAST_SCAN = PROGRESSIVE[PROGRESSIVE.rindex(SOS) : -2]
REFUSED = {
    **{f"{name} cut at {at}": (data[:at], "truncated") for name, data in WHOLE.items() for at in (30, 700, -40)},
    # Pillow gives these three, with part of the image made up.
    "jpeg cut and closed": (JPEG[:-400] + EOI, "truncated"),
    "jpeg cut and padded": (JPEG[:-400] + bytes(9999), "truncated"),
    "jpeg that lost a segment": (re.sub(rb"(?s)\xff\xd1.*?(?=\xff\xd2)", b"", RESTARTS, count=1), "damaged"),
    "jpeg of endless scans": (PROGRESSIVE[:-2] + (LAST_SCAN[:10] + b"\x7f" * 999) * 600 + EOI, "damaged"),
    "huge jpeg": (overwritten(JPEG, SOF, 5, struct.pack(">HH", 8192, 8193)), "8193x8192; expected at most 67108864"),
    "huge bmp": (bmp(40, 24, b"", height=-(2**31)), "expected at most"),
    "empty bmp": (bmp(40, 24, b"", height=0), "no pixels"),
    "compressed bmp": (overwritten(SAME["bmp P"], b"BM", 30, b"\1"), "compressed"),
    "tiff": (saved("TIFF"), "not a JPEG, PNG, WebP or BMP"),
    "text": (b"BMW parts go in the left bin", "not a JPEG, PNG, WebP or BMP"),
}


@pytest.fixture
def decode(program, tmp_path):
    def decode(data):
        (tmp_path / "image").write_bytes(data)
        return subprocess.run([program.with_name("decode_image"), tmp_path / "image"], capture_output=True, timeout=600)

    return decode


def difference(result, data):
    assert result.returncode == 0, result.stderr
    got = np.asarray(Image.open(io.BytesIO(result.stdout)), np.int16)
    want = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
    assert got.shape == want.shape
    return np.abs(got - want).max()


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", SAME)
def test_same_as_pillow(decode, name):
    assert difference(decode(SAME[name]), SAME[name]) == 0


def test_16_bit_bmp_is_within_a_level(decode):
    data = bmp(40, 16, bytes(range(7, 256, 16)), (0xF800, 0x7E0, 0x1F))
    assert difference(decode(data), data) <= 1


def test_50_megapixels(decode):
    data = saved("JPEG", noise().resize((8160, 6144), Image.Resampling.NEAREST), exif=exif(6))
    assert difference(decode(data), data) == 0


@pytest.mark.parametrize("name", REFUSED)
def test_refused(decode, name):
    data, words = REFUSED[name]
    result = decode(data)
    assert result.returncode == 1
    assert words in result.stderr.decode()
