"""Tiered storage: a partition's older offsets live in an object store, and read the same.

A replica's log holds only the local tail, and replication knows nothing of the rest. The partition's metadata has the
*remote range*, which says what the store must hold. An *upload* is a run of committed batches from one sealed segment.
Its records lie in a few objects called *parts*, and its index cuts those into *blocks*, the unit of reading.

An upload counts once its leader has added it to the remote range, and the metadata refuses a former leader. Every
attempt has a name of its own, so no object is ever rewritten, and one that is garbage stays garbage.
"""
