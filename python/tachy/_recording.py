"""Recordings, as docs/guides/recordings.md defines them, for the records that Python exports, makes or changes."""

import os
import struct
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from ._errors import Error, PolicyWarning, printable
from ._wire import pack, unpack

Record = dict[str, Any]

MAGIC = b"tachy recording, version 1\n"
HEADER = struct.Struct("<3Q")


def header_of(block: bytes) -> bytes:
    return HEADER.pack(len(block), len(block) ^ (2**64 - 1), xxhash.xxh3_64_intdigest(block))


def blocks(path: Path, offset: int = len(MAGIC)) -> Iterator[tuple[int, bytes]]:
    """Every whole block of a file from `offset` on, after its own offset. The first is the head."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise Error(f"{path} is not a recording of version 1; expected a file that `tachy serve --record` wrote")
        end = os.fstat(file.fileno()).st_size
        file.seek(offset)
        while len(header := file.read(HEADER.size)) == HEADER.size:
            size, inverted, _ = HEADER.unpack(header)
            if size ^ inverted == 2**64 - 1 and size > end - file.tell():
                return  # The server was killed here.
            if size ^ inverted != 2**64 - 1 or header_of(block := file.read(size)) != header:
                raise Error(f"{path} is damaged at byte {offset}; copy it again")
            yield offset, block
            offset += HEADER.size + size


@dataclass(frozen=True)
class Place:
    """Where a record is, so that it need not stay in memory."""

    name: str  # Such as "000001/000042".
    head: Record
    path: Path
    offset: int

    def read(self) -> Record:
        for _, block in blocks(self.path, self.offset):
            return unpack(block)
        raise Error(f"{self.path} has shrunk since it was opened")


def records(recording: Path, warn: Callable[[str], None]) -> Iterator[tuple[Place, Record]]:
    """Of a folder or a file, one at a time. `warn` is told what is missing."""
    files = sorted(recording.glob("[!.]*.tachy")) if recording.is_dir() else [recording]
    if not files:
        raise Error(f"{recording} holds no .tachy file; record one with `tachy serve --record`")
    servers: dict[str, Coverage] = {}
    for path in files:
        rest = blocks(path)
        offset, block = next(rest, (0, b""))
        if not block:
            raise Error(f"{path} is damaged in its head; copy it again")
        head, end = unpack(block), offset + HEADER.size + len(block)
        coverage = servers.setdefault(head.get("recording", ""), Coverage(path))
        coverage.stopped_at = head.get("stopped_at", coverage.stopped_at)
        for count, (offset, block) in enumerate(rest, 1):
            record, end = unpack(block), offset + HEADER.size + len(block)
            coverage.records += 1
            coverage.last_number = max(coverage.last_number, record.get("number", 0) if "recording" in head else 0)
            yield Place(f"{path.stem}/{count:06}", head, path, offset), record
        if end < path.stat().st_size:
            warn(f"{path} ends in an unfinished record, which is left out")
    for coverage in servers.values():
        coverage.warn_of_gaps(warn)


@dataclass
class Coverage:
    """What some files hold of one server's answers."""

    first_file: Path
    records: int = 0
    last_number: int = 0
    stopped_at: int | None = None

    def warn_of_gaps(self, warn: Callable[[str], None]) -> None:
        subject = f"the recording in {self.first_file}"
        if self.records < self.last_number:
            warn(
                f"{subject} lacks {self.last_number - self.records} of its server's first {self.last_number} answers: "
                "the size limit has removed them, or they are in other files"
            )
        if self.stopped_at is not None:
            warn(f"{subject} stopped at its limit of {self.stopped_at:,} bytes, and lacks all later answers")


def spread(count: int, total: int) -> list[int]:
    """The same choice as the program's."""
    count = min(count, total)
    stretches = [range(i * total // count, (i + 1) * total // count) for i in range(count)]
    return [stretch[(i * 2654435761 >> 16) % len(stretch)] for i, stretch in enumerate(stretches)]


def read(recording: Path, count: int) -> Iterator[Record]:
    places = [place for place, _ in records(recording, lambda text: warnings.warn(printable(text), PolicyWarning, 2))]
    return ({"name": f"record {places[i].name}"} | places[i].read() for i in spread(count, len(places)))


def write(path: Path, model: str, records: Iterable[Record], source: str = "") -> None:
    """`source` names the data that the records were taken from."""
    head = {"version": "", "model": model, "device": "LeRobot", "precision": "fp32", "kernels": "", "max_batch": 1}
    head["source"] = source
    with path.open("wb") as file:
        file.write(MAGIC + header_of(pack(head)) + pack(head))
        for record in records:
            block = pack({"time_ns": 0, "connection": 1, "request_id": b"", "batch": 1} | record)
            file.write(header_of(block) + block)
