"""A bare connection to a broker, for requests that ordinary clients would not send."""

import socket
from collections import deque

from emberlog_common.kafka.protocol.codec import INT32, decode_response, encode_request, kafka_api


class Wire:
    def __init__(self, address, client_id="wire"):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client_id = client_id
        self.correlation_id = 0
        self.expected = deque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def call(self, api, version, body):
        self.send(api, version, body)
        return self.receive()

    def send(self, api, version, body, answered=True):
        api = kafka_api(api) if isinstance(api, str) else api
        self.correlation_id += 1
        self.socket.sendall(encode_request(api, version, self.correlation_id, self.client_id, body))
        if answered:
            self.expected.append((api, version, self.correlation_id))

    def receive(self):
        api, version, expected_id = self.expected.popleft()
        correlation_id, response = decode_response(api, version, self.read_frame())
        assert correlation_id == expected_id
        return response

    def read_frame(self):
        return self._read(INT32.unpack(self._read(4))[0])

    def is_closed(self):
        """Waits for the broker's next move: True if it hangs up, False if it sends something."""
        try:
            return self.socket.recv(1, socket.MSG_PEEK) == b""
        except ConnectionError:
            return True

    def _read(self, size):
        data = bytearray()
        while len(data) < size:
            chunk = self.socket.recv(size - len(data))
            if not chunk:
                raise ConnectionError("the broker closed the connection")
            data += chunk
        return data
