"""Does what frames.py does, to whole columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.framed.frames import GUID_FRAME_SIZE, HEADERS, ID_FRAME_SIZE


def frames_in(records: pa.Array) -> pa.Array:
    """Returns the frame that each record starts with, less any indexes, or a null."""
    frames = pa.nulls(len(records), records.type)
    for mark, size in (("\0", ID_FRAME_SIZE), ("\1", GUID_FRAME_SIZE)):
        is_framed = pc.and_(pc.starts_with(records, mark), pc.greater_equal(pc.binary_length(records), size))
        if is_framed.true_count:
            frames = pc.if_else(is_framed, pc.binary_slice(records, 0, size), frames)
    return frames


def bodies_of(records: pa.Array, frames: pa.Array) -> pa.Array:
    """Returns what follows each frame, or a null where there is no frame."""
    bodies, has_guid = pc.binary_replace_slice(records, 0, ID_FRAME_SIZE, b""), pc.starts_with(frames, "\1")
    after_guids = pc.binary_replace_slice(records, 0, GUID_FRAME_SIZE, b"") if has_guid.true_count else bodies
    return pc.if_else(has_guid, after_guids, bodies) if has_guid.false_count < len(records) else bodies


def with_frames(part: str, records: pa.Array, headers: pa.ListArray | None) -> pa.Array:
    """Returns keys or values, each after the last frame that its headers have for it."""
    if headers is None or not len(headers.values):
        return records
    names, values = headers.flatten().flatten()
    found = pc.indices_nonzero(pc.equal(names, pa.scalar(HEADERS[part], names.type)))
    if not len(found):
        return records
    found = found.filter(frames_in(values.take(found)).is_valid()).to_numpy().astype(np.int64)
    bounds, last = headers.offsets.to_numpy(), np.full(len(records), -1)
    np.maximum.at(last, np.searchsorted(bounds - bounds[0], found, "right") - 1, found)
    return pc.binary_join_element_wise(values.take(pa.array(last, mask=last < 0)).fill_null(b""), records, b"")


def without_frames(parts: list[str], headers: pa.ListArray) -> pa.ListArray:
    """Returns the headers without the frames of these parts."""
    entries = headers.flatten()
    stale = pc.is_in(entries.flatten()[0], pa.array([HEADERS[part] for part in parts], pa.string()))
    if not stale.true_count:
        return headers
    kept = pc.invert(stale)
    counts = np.bincount(pc.list_parent_indices(headers).filter(kept).to_numpy(), minlength=len(headers))
    return pa.ListArray.from_arrays(np.concatenate([[0], counts.cumsum()]).astype(np.int32), entries.filter(kept))
