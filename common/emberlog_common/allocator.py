"""Stops glibc from giving a batch's buffers back to the kernel, only to fault them in again for the next batch."""


def reuse_buffers(up_to_bytes: int) -> None:
    """Once a block of this size has been freed, malloc takes smaller ones from its heap, and keeps twice as much spare.

    See M_MMAP_THRESHOLD in mallopt(3). The block is never touched, so with another allocator this costs nothing.
    """
    bytes(up_to_bytes)
