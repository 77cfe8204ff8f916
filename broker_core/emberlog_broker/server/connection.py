"""One client's connection.

Requests take effect in the order in which they arrive, and answers leave in that order. A connection whose answers
are stuck, or whose last request is still being worked on, is not served further: it holds up only itself.
"""

import asyncio
import logging
import socket
import ssl
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from emberlog_broker.security.gate import ClientSession
from emberlog_broker.security.listener import ANONYMOUS, Listener
from emberlog_broker.security.sasl import LoginError
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.handler import HANDLERS, TURN_SECONDS, Context, Handler, HangUp
from emberlog_broker.server.handlers.negotiation import unsupported_version
from emberlog_broker.server.refused_batches import RefusedBatches
from emberlog_broker.server.sockets import Inbox, MemoryBudget, Outbox, TlsSocket
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.stores import plain_reason
from emberlog_common.kafka.protocol.codec import API_VERSIONS_KEY, REQUEST_HEADER, decode_request, encode_response

logger = logging.getLogger(__name__)

_DEADLINE = "connection.authentication.timeout.ms"
_MAX_PIPELINED = 1024
_SEND_THRESHOLD = 64 * 1024  # small answers gather up to this, and leave in one write


class Authentication:
    """A new connection's way in: TLS's handshake, then the login, within a deadline and with small requests only."""

    def __init__(self, broker: Broker, listener: Listener, host: str, inbox: Inbox, close: Callable[[], None]) -> None:
        self.session = ClientSession(broker.gate, host, self._on_admitted)
        self._broker, self._listener, self._host, self._inbox, self._close = broker, listener, host, inbox, close
        self._deadline = None
        if listener.tls or listener.mechanisms:
            self._limit("sasl.server.max.receive.size")
            self._deadline = broker.tasks.call_later(broker.settings[_DEADLINE], self._on_deadline)
        else:
            self.session.admit(ANONYMOUS)

    def shake_hands(self, tls: TlsSocket, advance: Callable[[], None]) -> None:
        """Raises BlockingIOError until TLS's handshake is over."""
        loop = self._broker.tasks.loop
        loop.remove_writer(tls.fileno())
        try:
            tls.shake_hands()
            if not self._listener.mechanisms:
                self.session.admit(self._listener.principal_of(tls.peer_certificate()))
        except ssl.SSLWantWriteError:
            loop.add_writer(tls.fileno(), advance)
            raise BlockingIOError from None
        except ssl.SSLWantReadError:
            raise BlockingIOError from None
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):  # such as a check that the port is open
            raise ConnectionResetError from None
        except ssl.SSLError as error:
            raise HangUp(f"TLS failed: {getattr(error, 'verify_message', None) or plain_reason(error)}") from None
        except LoginError as error:
            raise HangUp(str(error)) from None

    def close(self) -> None:
        self.session.close()
        if self._deadline:
            self._deadline.cancel()

    def _on_admitted(self) -> None:
        self._limit("socket.request.max.bytes")
        if self._deadline:
            self._deadline.cancel()

    def _on_deadline(self) -> None:
        logger.warning("closing the connection from %s: it did not authenticate within %s", self._host, _DEADLINE)
        self._close()

    def _limit(self, setting: str) -> None:
        self._inbox.limit(self._broker.settings[setting], setting)


class _Unanswered(NamedTuple):
    handler: Handler
    version: int
    correlation_id: int
    body: Any  # or the future that gives it


class ClientConnection:
    def __init__(
        self,
        sock: socket.socket | TlsSocket,
        host: str,
        listener: str,
        broker: Broker,
        budget: MemoryBudget,
        on_closed: Callable[["ClientConnection"], None],
    ) -> None:
        self.host = host
        self.active = True  # set by any traffic; the idle check clears it
        self._socket, self._descriptor = sock, sock.fileno()
        self._listener = listener
        self._broker = broker
        self._loop = broker.tasks.loop
        self._on_closed = on_closed
        self._inbox = Inbox(sock, budget)
        self._outbox = Outbox(sock, budget)
        self._authentication = Authentication(broker, broker.gate.listeners[listener], host, self._inbox, self.close)
        self._session = self._authentication.session
        self._refused = RefusedBatches()
        self._tls = self._unshaken = sock if isinstance(sock, TlsSocket) else None
        self._unanswered: deque[_Unanswered] = deque()
        self._next_frame: memoryview | None = None  # arrived, but must wait its turn
        self._held = False  # by the last request in `_unanswered`
        self._reading = True
        self._stuck = self._closed = False
        self._loop.add_reader(self._descriptor, self._advance, True)

    @property
    def awaits_answer(self) -> bool:
        return bool(self._unanswered) and not self._stuck

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._loop.remove_reader(self._descriptor)
        self._loop.remove_writer(self._descriptor)
        self._socket.close()
        self._authentication.close()
        self._inbox.release()
        self._outbox.release()
        for request in self._unanswered:
            if isinstance(request.body, asyncio.Future) and not isinstance(request.body, asyncio.Task):
                request.body.cancel()
        self._unanswered.clear()
        self._on_closed(self)

    def _advance(self, readable: bool = False) -> None:
        """Does all that can be done now. Every event comes through here, so every failure ends here."""
        if self._closed:
            return
        self.active = True
        try:
            if self._unshaken:
                self._authentication.shake_hands(self._unshaken, self._advance)
                self._unshaken = None
            elif readable and not self._inbox.receive():
                self.close()
            else:
                self._serve()
        except BlockingIOError:
            pass
        except (ConnectionError, TimeoutError, ssl.SSLError):
            self.close()
        except (HangUp, EmberlogError) as error:
            logger.warning("closing the connection from %s: %s", self.host, error)
            self._close_after_sending()
        except Exception:
            logger.exception("closing the connection from %s", self.host)
            self._close_after_sending()

    def _serve(self) -> None:
        inbox, outbox, unanswered = self._inbox, self._outbox, self._unanswered
        if unanswered:
            self._collect_answers()
        if self._stuck:
            self._send()
        frame, turn_ends = self._next_frame or inbox.next_frame(), monotonic() + TURN_SECONDS
        while frame is not None and not (self._held or self._stuck or len(unanswered) >= _MAX_PIPELINED):
            self._dispatch(frame)
            if outbox.size >= _SEND_THRESHOLD:
                self._send()
            frame = inbox.next_frame()
            if frame is not None and monotonic() > turn_ends:
                self._loop.call_soon(self._advance)
                break
        self._next_frame = frame
        if outbox.size and not self._stuck:
            self._send()
        # Reading on while a request waits is how we notice that its client has gone.
        if self._reading != (frame is None):
            self._reading = frame is None
            if self._reading:
                self._loop.add_reader(self._descriptor, self._advance, True)
            else:
                self._loop.remove_reader(self._descriptor)
        if self._session.ended and not unanswered:
            raise HangUp(self._session.ended)
        if self._tls and self._reading and self._tls.pending():
            self._loop.call_soon(lambda: self._advance(self._reading))

    def _dispatch(self, frame: memoryview) -> None:
        began = monotonic() if (meter := self._broker.meter) else 0.0
        key, version, correlation_id, _ = REQUEST_HEADER.unpack_from(frame)
        handler, session = HANDLERS.get(key), self._session
        if session.principal is None and (session.ended or not (handler and handler.before_login)):
            raise HangUp(session.ended or f"it sent {handler.api.name if handler else key} before logging in")
        if handler is not None and handler.min_version <= version <= handler.max_version:
            client_id, request = decode_request(handler.api, version, frame)
            context = Context(self._broker, version, client_id, self.host, self._listener, session, self._refused)
            body = (handler.guarded if self._broker.gate.authorizer else handler.handle)(context, request)
        elif handler is not None and key == API_VERSIONS_KEY:
            version, body = 0, unsupported_version()
        else:
            raise HangUp(f"version {version} of API {handler.api.name if handler else key} is not supported")
        if type(body) is dict:
            if self._unanswered:
                self._unanswered.append(_Unanswered(handler, version, correlation_id, body))
            else:
                self._outbox.add(encode_response(handler.api, version, correlation_id, body))
        elif body is not None:
            body = future = body if isinstance(body, asyncio.Future) else self._broker.tasks.track(body)
            future.add_done_callback(self._on_answer)
            self._unanswered.append(_Unanswered(handler, version, correlation_id, future))
            self._held = not context.pipelined
        if meter:
            meter.request(handler.api.name, began, body)

    def _on_answer(self, future: asyncio.Future[Any]) -> None:
        if future.cancelled():
            self.close()
        elif not self._closed:
            self._advance()
        elif (error := future.exception()) and not isinstance(error, HangUp):
            logger.error("a request from %s failed after its client had gone", self.host, exc_info=error)

    def _collect_answers(self) -> None:
        unanswered = self._unanswered
        while unanswered:
            handler, version, correlation_id, body = unanswered[0]
            if isinstance(body, asyncio.Future):
                if not body.done() or body.cancelled():
                    return
                body = body.result()
            unanswered.popleft()
            if body is not None:
                self._outbox.add(encode_response(handler.api, version, correlation_id, body))
        self._held = False

    def _send(self) -> None:
        stuck = not self._outbox.send()
        if stuck and not self._stuck:
            self._loop.add_writer(self._descriptor, self._advance)
        elif self._stuck and not stuck:
            self._loop.remove_writer(self._descriptor)
        self._stuck = stuck

    def _close_after_sending(self) -> None:
        """The requests before a bad one took effect, so their answers go out if the socket takes them."""
        try:
            self._outbox.send()
        except (OSError, HangUp, EmberlogError):
            pass
        finally:
            self.close()
