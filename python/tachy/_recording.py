"""Recordings, as docs/guides/recordings.md defines them, for the records that Python itself makes or changes."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from ._errors import Error
from ._wire import pack, unpack

Record = dict[str, Any]

MAGIC = b"tachy recording, version 1\n"
HEADER = struct.Struct("<3Q")


def header_of(block: bytes) -> bytes:
    return HEADER.pack(len(block), len(block) ^ (2**64 - 1), xxhash.xxh3_64_intdigest(block))


def blocks(recording: Path) -> Iterator[tuple[str, bytes]]:
    """Of every whole record in a folder or a file, each after the record's name."""
    for path in sorted(recording.glob("[!.]*.tachy")) if recording.is_dir() else [recording]:
        numbers = itertools.count(1)
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise Error(
                    f"{path} is not a recording of version 1; expected a file that `tachy serve --record` wrote"
                )
            while len(header := file.read(HEADER.size)) == HEADER.size:
                start, (size, inverted, _) = file.tell() - HEADER.size, HEADER.unpack(header)
                if size ^ inverted == 2**64 - 1 and size > path.stat().st_size - file.tell():
                    break  # The server was killed here.
                if size ^ inverted != 2**64 - 1 or header_of(block := file.read(size)) != header:
                    raise Error(f"{path} is damaged at byte {start}; copy it again")
                if start > len(MAGIC):
                    yield f"record {path.stem}/{next(numbers):06}", block


def spread(count: int, total: int) -> list[int]:
    """The same choice as the program's."""
    count = min(count, total)
    stretches = [range(i * total // count, (i + 1) * total // count) for i in range(count)]
    return [stretch[(i * 2654435761 >> 16) % len(stretch)] for i, stretch in enumerate(stretches)]


def read(recording: Path, count: int) -> Iterator[Record]:
    chosen = set(spread(count, sum(1 for _ in blocks(recording))))
    return ({"name": name} | unpack(block) for index, (name, block) in enumerate(blocks(recording)) if index in chosen)


def write(path: Path, model: str, records: Iterable[Record], source: str = "") -> None:
    """`source` names the data that the records were taken from."""
    head = {"version": "", "model": model, "device": "LeRobot", "precision": "fp32", "kernels": "", "max_batch": 1}
    head["source"] = source
    with path.open("wb") as file:
        file.write(MAGIC + header_of(pack(head)) + pack(head))
        for record in records:
            block = pack({"time_ns": 0, "connection": 1, "request_id": b"", "batch": 1} | record)
            file.write(header_of(block) + block)
