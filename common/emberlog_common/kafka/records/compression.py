"""Kafka's four codecs. No input makes `decompress` hold more than its limit."""

import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, TypeAlias

import cramjam

from emberlog_common.kafka.records.errors import CorruptBatchError, RecordTooLargeError, UnsupportedCompressionError

Buffer: TypeAlias = bytes | bytearray | memoryview

MAX_DECOMPRESSED_BYTES = 128 * 1024 * 1024
"""The most that the records of one batch may take once decompressed."""

# Java's snappy stream: a magic, two version numbers, then blocks that each follow their length.
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + struct.pack(">ii", 1, 1)
_XERIAL_BLOCK_BYTES = 32 * 1024
_BLOCK_LENGTH = struct.Struct(">I")

# How Java and librdkafka start an lz4 frame: independent blocks of up to 64 KiB, and no checksums.
# Each block follows its length, and a length of zero ends the frame.
_USUAL_LZ4_HEADER = bytes.fromhex("04224d18 60 40 82")
_LZ4_BLOCK_BYTES = 64 * 1024
_LZ4_LENGTH = struct.Struct("<I")
_LZ4_STORED_FLAG = 1 << 31  # in the length of a block that is not compressed
_FEWEST_LZ4_BYTES = 2048  # a smaller frame is not worth a whole block's buffer


class Compression(IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4

    @classmethod
    def from_name(cls, name: str) -> "Compression":
        """Takes a producer's spelling (`none`) and a topic's (`uncompressed`)."""
        try:
            return cls.NONE if name.lower() == "uncompressed" else cls[name.upper()]
        except KeyError:
            raise UnsupportedCompressionError(
                f"unknown compression {name!r}: choose none, gzip, snappy, lz4 or zstd"
            ) from None


def compress(codec: int, data: Buffer) -> Buffer:
    match codec:
        case Compression.NONE:
            return data
        case Compression.GZIP:
            return bytes(cramjam.gzip.compress(data, level=6))
        case Compression.SNAPPY:
            return _compress_snappy(memoryview(data))
        case Compression.LZ4:
            return _compress_lz4(memoryview(data))
        case Compression.ZSTD:
            return bytes(cramjam.zstd.compress(data, level=3))
    raise _unknown(codec)


def decompress(codec: int, data: Buffer, limit: int = MAX_DECOMPRESSED_BYTES) -> Buffer:
    try:
        match codec:
            case Compression.NONE:
                return data
            case Compression.GZIP:
                return _decompress_stream(cramjam.gzip.decompress_into, data, limit)
            case Compression.SNAPPY:
                return _decompress_snappy(memoryview(data), limit)
            case Compression.LZ4:
                usual = _decompress_usual_lz4(memoryview(data), limit)
                return usual or _decompress_stream(cramjam.lz4.decompress_into, data, limit)
            case Compression.ZSTD:
                return _decompress_stream(cramjam.zstd.decompress_into, data, limit)
    except (cramjam.DecompressionError, struct.error) as error:
        raise CorruptBatchError(f"the batch is not valid {Compression(codec).name.lower()} data: {error}") from None
    raise _unknown(codec)


def _compress_lz4(data: memoryview) -> bytes:
    parts: list[Any] = [_USUAL_LZ4_HEADER]
    for start in range(0, len(data), _LZ4_BLOCK_BYTES):
        plain = data[start : start + _LZ4_BLOCK_BYTES]
        block = cramjam.lz4.compress_block(plain, store_size=False)
        if len(block) < len(plain):
            parts += (_LZ4_LENGTH.pack(len(block)), block)
        else:
            parts += (_LZ4_LENGTH.pack(len(plain) | _LZ4_STORED_FLAG), plain)
    return b"".join([*parts, _LZ4_LENGTH.pack(0)])


def _compress_snappy(data: memoryview) -> bytes:
    parts: list[Any] = [_XERIAL_HEADER]
    for start in range(0, len(data), _XERIAL_BLOCK_BYTES):
        block = cramjam.snappy.compress_raw(data[start : start + _XERIAL_BLOCK_BYTES])
        parts += (_BLOCK_LENGTH.pack(len(block)), block)
    return b"".join(parts)


def _decompress_stream(decompress_into: Callable[[Any, Any], int], data: Buffer, limit: int) -> memoryview:
    """A stream need not state its size, and may lie about it: try ever larger buffers up to the limit."""
    capacity = 8 * len(data) + 4096
    while True:
        output = bytearray(min(capacity, limit))
        try:
            return memoryview(output)[: decompress_into(data, output)]
        except cramjam.DecompressionError as error:
            if "failed to write whole buffer" not in str(error):
                raise
        if capacity >= limit:
            raise _too_large(limit)
        capacity *= 8


def _decompress_usual_lz4(frame: memoryview, limit: int) -> memoryview | None:
    """Goes block by block, which spares the buffers of a stream. None leaves the frame, sound or not, to the stream."""
    if len(frame) < _FEWEST_LZ4_BYTES or frame[: len(_USUAL_LZ4_HEADER)] != _USUAL_LZ4_HEADER:
        return None
    blocks, position, end_mark = [], len(_USUAL_LZ4_HEADER), len(frame) - _LZ4_LENGTH.size
    while position <= end_mark and 0 < (size := _LZ4_LENGTH.unpack_from(frame, position)[0]) <= _LZ4_BLOCK_BYTES:
        position += _LZ4_LENGTH.size + size
        blocks.append(frame[position - size : position])
    capacity = len(blocks) * _LZ4_BLOCK_BYTES
    if position != end_mark or size or capacity > min(limit, 64 * len(frame)):
        return None
    output, filled = memoryview(bytearray(capacity)), 0
    try:
        for block in blocks:
            # Given a bare block that is malformed, cramjam would try it again as one that follows its size.
            sized = _LZ4_LENGTH.pack(_LZ4_BLOCK_BYTES) + block
            filled += cramjam.lz4.decompress_block_into(sized, output[filled : filled + _LZ4_BLOCK_BYTES])
    except cramjam.DecompressionError:
        return None
    return output[:filled]


def _decompress_snappy(data: memoryview, limit: int) -> bytearray:
    output = bytearray()
    for block in _xerial_blocks(data) if data[: len(_XERIAL_MAGIC)] == _XERIAL_MAGIC else [data]:
        if len(output) + cramjam.snappy.decompress_raw_len(block) > limit:
            raise _too_large(limit)
        output += memoryview(cramjam.snappy.decompress_raw(block))
    return output


def _xerial_blocks(data: memoryview) -> Iterator[memoryview]:
    position = len(_XERIAL_HEADER)
    while position < len(data):
        start = position + _BLOCK_LENGTH.size
        position = start + _BLOCK_LENGTH.unpack_from(data, position)[0]
        if position > len(data):
            raise CorruptBatchError("the batch is not valid snappy data: its last block is cut short")
        yield data[start:position]


def _too_large(limit: int) -> RecordTooLargeError:
    return RecordTooLargeError(f"the batch decompresses to more than the limit of {limit} bytes")


def _unknown(codec: int) -> UnsupportedCompressionError:
    return UnsupportedCompressionError(f"the batch names compression codec {codec}, which does not exist")
