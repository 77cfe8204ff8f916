"""Links between a test's own processes, which the test can cut."""

import asyncio
import random
import threading
from collections import Counter
from contextlib import suppress

_REFUSAL = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Link:
    """Forwards a loopback port to another. A cut link is silent, as a pulled cable is; mending resets what it held."""

    def __init__(self, loop, target_port):
        self._loop, self._target_port, self._is_cut, self._writers = loop, target_port, False, set()
        self._server = asyncio.run_coroutine_threadsafe(asyncio.start_server(self._serve, "127.0.0.1"), loop).result()
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def cut(self):
        self._is_cut = True

    def mend(self):
        async def reset():
            self._is_cut = False
            for writer in list(self._writers):
                writer.transport.abort()

        if self._is_cut:
            asyncio.run_coroutine_threadsafe(reset(), self._loop).result()

    async def _serve(self, reader, writer):
        ends = [writer]
        self._writers.add(writer)
        try:
            with suppress(OSError, asyncio.CancelledError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
                ends.append(far_writer)
                self._writers.add(far_writer)
                await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))
        finally:
            for end in ends:
                end.transport.abort()
                self._writers.discard(end)

    async def _carry(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 18):
                if not self._is_cut:
                    writer.write(data)
                    await writer.drain()
        if not self._is_cut:
            writer.close()


class FlakyHttpLink(Link):
    """It delays, refuses or cuts short a share of the requests and of the answers."""

    def __init__(self, loop, target_port):
        self.share, self.harms, self._chance = 0.2, Counter(), random.Random(20)
        super().__init__(loop, target_port)

    async def _carry(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 18):
                is_answer = data.startswith(b"HTTP/1.1 ")
                if (is_answer or b" HTTP/1.1\r\n" in data) and self._chance.random() < self.share:
                    self.harms[harm := self._chance.choice(["delay", "cut", "refusal" if is_answer else "cut"])] += 1
                    if harm == "delay":
                        await asyncio.sleep(self._chance.random() / 2)
                    else:
                        writer.write(_REFUSAL if harm == "refusal" else data[: self._chance.randrange(len(data))])
                        break
                writer.write(data)
                await writer.drain()
        writer.close()


class Proxy:
    """The thread that carries the links."""

    def __init__(self):
        self._loop, self._links = asyncio.new_event_loop(), []
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()

    def link(self, target_port, kind=Link):
        self._links.append(kind(self._loop, target_port))
        return self._links[-1]

    def close(self):
        async def end():
            for link in self._links:
                link._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
