"""Describes the batches in segment files, which it reads with no broker and without locking their directory."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.records.batch import HEADER_SIZE, BatchHeader, read_header
from emberlog_common.kafka.records.compression import Compression
from emberlog_common.kafka.records.errors import RecordError
from emberlog_common.kafka.records.record import read_marker, read_records
from emberlog_common.text import json_bytes, printable


def find_segments(path: Path) -> list[Path]:
    segments = sorted(path.glob("*.log")) if path.is_dir() else [path]
    if not segments or (path.is_file() and ".log" not in path.suffixes):
        raise EmberlogError(printable(f"{path} is neither a segment's .log file nor a partition's folder"))
    return segments


def read_batches(segment: Path) -> Iterator[dict[str, Any]]:
    """Stops at a header that makes no sense, because nothing says where the next batch starts."""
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


def _describe(data: bytes, header: BatchHeader) -> dict[str, Any]:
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
