"""Calls from this broker to the others."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from emberlog_broker.metadata.topics import BrokerNode
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.client.security import Login, Security, login_calls
from emberlog_common.kafka.protocol.codec import INT32, Api, Message, decode_response, encode_request
from emberlog_common.kafka.protocol.errors import ErrorCode, MalformedMessageError, ProtocolError

_CONNECT_TIMEOUT = 5.0
_MAX_IDLE = 8  # connections kept to each broker
_MAX_RESPONSE_BYTES = 1 << 30


class _Link(asyncio.BufferedProtocol):
    """One call at a time. The answer is received straight into the buffer that its records will be written from."""

    def __init__(self) -> None:
        self.transport: asyncio.WriteTransport
        self._answer: asyncio.Future[bytearray] | None = None
        self._expect(INT32.size, is_size=True)

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(ConnectionResetError("the connection was closed"))

    def exchange(self, frame: bytes) -> asyncio.Future[bytearray]:
        if self.transport.is_closing():
            raise ConnectionResetError("the connection was closed")
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(frame)
        return self._answer

    def get_buffer(self, sizehint: int) -> memoryview:
        return memoryview(self._buffer)[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled < len(self._buffer):
            return
        if not self._is_size:
            if self._answer and not self._answer.done():
                self._answer.set_result(self._buffer)
            self._expect(INT32.size, is_size=True)
        elif 0 < (size := INT32.unpack(self._buffer)[0]) <= _MAX_RESPONSE_BYTES:
            self._expect(size, is_size=False)
        else:
            self._fail(MalformedMessageError("it does not speak Kafka's protocol, or wants TLS"))
            self.transport.abort()

    def _expect(self, size: int, *, is_size: bool) -> None:
        self._buffer, self._filled, self._is_size = bytearray(size), 0, is_size

    def _fail(self, error: Exception) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(error)


class Peers:
    def __init__(self, node_id: int, find: Callable[[int], BrokerNode | None], security: Security) -> None:
        self._client_id, self._find, self._security = f"emberlog-broker-{node_id}", find, security
        self._idle: defaultdict[BrokerNode, list[_Link]] = defaultdict(list)

    async def call(
        self, node_id: int, api: Api, version: int, body: Mapping[str, Any], timeout_ms: float = 30_000
    ) -> Message:
        """Tries once. After any error but broker_not_available, the call may have taken effect."""
        node = self._find(node_id)
        if node is None:
            raise ProtocolError(ErrorCode.broker_not_available, f"broker {node_id} is not running")
        link = None
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                link = await self._connect(node)
                answer = await self._exchange(link, api, version, body)
            if len(self._idle[node]) < _MAX_IDLE:
                self._idle[node].append(link)
                link = None
            return answer
        except TimeoutError:
            raise ProtocolError(ErrorCode.request_timed_out, f"broker {node_id} did not answer in time") from None
        except (OSError, MalformedMessageError) as error:
            raise ProtocolError(ErrorCode.network_exception, f"broker {node_id}: {error}") from None
        finally:
            if link:
                link.transport.abort()

    def close(self) -> None:
        while self._idle:
            for link in self._idle.popitem()[1]:
                link.transport.abort()

    async def _connect(self, node: BrokerNode) -> _Link:
        idle = self._idle[node]
        while idle:
            if not (link := idle.pop()).transport.is_closing():
                return link
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                return await self._open(node)
        except (OSError, AccessError, MalformedMessageError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "timed out"
            problem = f"cannot reach broker {node.node_id} at {node.host}:{node.port}: {cause}"
            raise ProtocolError(ErrorCode.broker_not_available, problem) from None

    async def _open(self, node: BrokerNode) -> _Link:
        tls, login = self._security.tls, self._security.login
        loop = asyncio.get_running_loop()
        _, link = await loop.create_connection(_Link, node.host, node.port, ssl=tls.context() if tls else None)
        try:
            if login:
                await self._log_in(link, login)
        except BaseException:
            link.transport.abort()
            raise
        return link

    async def _log_in(self, link: _Link, login: Login) -> None:
        calls, answer = login_calls(login, "it"), None
        with suppress(StopIteration):
            while True:
                answer = await self._exchange(link, *calls.send(answer))

    async def _exchange(self, link: _Link, api: Api, version: int, body: Mapping[str, Any]) -> Message:
        frame = await link.exchange(encode_request(api, version, 0, self._client_id, body))
        return decode_response(api, version, frame)[1]
