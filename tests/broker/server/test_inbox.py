import struct

import pytest

from emberlog_broker.server.sockets import Inbox, MemoryBudget


class Arrived:
    """A socket that has received all its bytes."""

    def __init__(self, frames):
        self.rest, self.reads = memoryview(b"".join(struct.pack(">i", len(each)) + each for each in frames)), 0

    def recv(self, size):
        data, self.rest = bytes(self.rest[:size]), self.rest[size:]
        self.reads += 1
        return data

    def recv_into(self, buffer):
        data = self.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def opened(frames, limit):
    socket, budget = Arrived(frames), MemoryBudget(limit)
    inbox = Inbox(socket, budget)
    inbox.limit(2**20, "the limit")
    return socket, budget, inbox


def take(inbox):
    while (frame := inbox.next_frame()) is None:
        assert inbox.receive()
    return frame


FRAMES = [bytes([number]) * 130_000 for number in range(8)]


@pytest.mark.parametrize(("limit", "reads"), [(0, 3), (10**8, 3), (200_000, 16)])
def test_large_requests_share_a_read_while_memory_is_plenty(limit, reads):
    socket, budget, inbox = opened(FRAMES, limit)
    assert [take(inbox) for _ in FRAMES] == FRAMES
    assert (socket.reads, budget.used) == (reads, 0)


def test_what_was_read_ahead_counts_until_the_connection_closes():
    _, budget, inbox = opened(FRAMES, 10**8)
    assert [take(inbox), take(inbox)] == FRAMES[:2]
    assert budget.used == 7 * 130_004
    inbox.release()
    assert budget.used == 0
