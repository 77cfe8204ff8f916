"""A new connection's way in: TLS's handshake, then the login, within a deadline and with small requests only."""

import logging
import ssl
from collections.abc import Callable

from emberlog_broker.security.gate import ClientSession
from emberlog_broker.security.listener import ANONYMOUS, Listener
from emberlog_broker.security.sasl import LoginError
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.handler import HangUp
from emberlog_broker.server.inbox import Inbox
from emberlog_broker.server.tls_socket import TlsSocket
from emberlog_common.kafka.client.stores import plain_reason

logger = logging.getLogger(__name__)

_DEADLINE = "connection.authentication.timeout.ms"


class Authentication:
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
