"""`emberlog dump`: what is in a segment, read with no broker and no lock."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import AsJson
from emberlog.cli.output import json_bytes, printable
from emberlog_common.errors import EmberlogError

if TYPE_CHECKING:
    from emberlog_common.kafka.records.batch import BatchHeader


def dump(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="A segment's .log file, or a partition's folder.")
    ],
    records: Annotated[bool, typer.Option("--records", help="Also print each record.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print and check the batches of segment files. Exits with 1 if any is damaged."""
    problems = []
    for segment in [segment for path in paths for segment in _segments(path)]:
        if not as_json:
            print(printable(str(segment)))
        for batch in _batches(segment):
            if batch["problem"]:
                problems.append(f"{segment} at byte {batch['position']}: {batch['problem']}")
            listed = batch.pop("records", [])
            if as_json:
                print(json.dumps({"file": str(segment)} | batch | ({"records": listed} if records else {})))
            else:
                print(f"  {_line(batch)}", *(f"    {_line(record)}" for record in listed if records), sep="\n")
    if problems:
        raise EmberlogError(printable(problems[0]) + f" (and {len(problems) - 1} more)" * (len(problems) > 1))


def _segments(path: Path) -> list[Path]:
    segments = sorted(path.glob("*.log")) if path.is_dir() else [path]
    if not segments or (path.is_file() and ".log" not in path.suffixes):
        raise EmberlogError(printable(f"{path} is neither a segment's .log file nor a partition's folder"))
    return segments


def _batches(segment: Path) -> Iterator[dict[str, Any]]:
    """Stops at a header that makes no sense, because nothing says where the next batch starts."""
    from emberlog_common.kafka.records.batch import HEADER_SIZE, read_header
    from emberlog_common.kafka.records.errors import RecordError

    try:
        with segment.open("rb") as file:
            position, size = 0, os.fstat(file.fileno()).st_size
            while position < size:
                start = file.read(HEADER_SIZE)
                try:
                    header = read_header(start)
                except RecordError:
                    yield {"position": position, "problem": f"the last {size - position} bytes start no batch"}
                    return
                if header.size > size - position:
                    yield {"position": position, "problem": f"the file ends inside a batch of {header.size} bytes"}
                    return
                yield {"position": position} | _describe(start + file.read(header.size - HEADER_SIZE), header)
                position += header.size
    except OSError as error:
        raise EmberlogError(printable(f"can't read {segment}: {error.strerror}")) from None


def _describe(data: bytes, header: "BatchHeader") -> dict[str, Any]:
    from emberlog_common.kafka.records.compression import Compression
    from emberlog_common.kafka.records.control import read_marker
    from emberlog_common.kafka.records.errors import RecordError
    from emberlog_common.kafka.records.record import read_records

    codecs = {codec.value: codec.name.lower() for codec in Compression}
    batch: dict[str, Any] = {
        "base_offset": header.base_offset,
        "last_offset": header.last_offset,
        "count": header.record_count,
        "size": header.size,
        "leader_epoch": header.partition_leader_epoch,
        "max_timestamp": header.max_timestamp,
        "compression": codecs.get(header.compression),
        "producer_id": header.producer_id,
        "producer_epoch": header.producer_epoch,
        "base_sequence": header.base_sequence,
        "transactional": header.is_transactional,
        "marker": None,
        "delete_horizon": header.delete_horizon,
        "problem": None,
    }
    try:
        records, marker = read_records(data, 0, header), read_marker(data, 0, header)
    except RecordError as error:
        return batch | {"problem": str(error)}
    if marker:
        return batch | {"marker": "commit" if marker.committed else "abort"}
    batch["records"] = [
        {
            "offset": record.offset,
            "timestamp": record.timestamp,
            "key": json_bytes(record.key),
            "value": json_bytes(record.value),
            "headers": [{"key": name, "value": json_bytes(value)} for name, value in record.headers],
        }
        for record in records
    ]
    return batch


def _line(fields: dict[str, Any]) -> str:
    """Leaves out what is unset, but not a null key or value."""
    shown = {
        name: value
        for name, value in fields.items()
        if name in ("key", "value") or not (value in (None, -1, []) or value is False)
    }
    return printable(" ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in shown.items()))
