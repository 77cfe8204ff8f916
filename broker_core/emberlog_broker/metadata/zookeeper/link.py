"""The connection to ZooKeeper. It logs in, brings kazoo's threads onto the loop, and puts its failures into words."""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import KazooException, NoAuthError, NoNodeError, RolledBackError
from kazoo.retry import KazooRetry
from kazoo.security import make_digest_acl

from emberlog_broker.metadata.store import StoreError
from emberlog_broker.metadata.zookeeper.companion import Companion
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import SettingError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

_CONNECT = re.compile(r"((?:(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?(?:,\s*|(?=/|$)))+)((?:/[\w-][\w.-]*)*)/?")


class ZooKeeperAwayError(ProtocolError):
    """A change that fails this way may still have been made."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.request_timed_out, message)


class _KazooLog(logging.Logger):
    """Kazoo tells nobody but its log which session timeout the server has granted."""

    granted_ms: int | None = None

    def log(self, level: int, msg: object, *args: Any, **options: Any) -> None:
        if "negotiated session timeout" in str(msg):
            self.granted_ms = args[2]
        super().log(level, msg, *args, **options)


@dataclass(frozen=True)
class ZooKeeperLogin:
    username: str
    password: str = field(repr=False)
    secures: bool = True

    @classmethod
    def from_settings(cls, settings: BrokerSettings) -> "ZooKeeperLogin | None":
        username, password, secures = (
            settings[f"zookeeper.{n}"] for n in ("auth.username", "auth.password", "set.acl")
        )
        if not (username or password or secures):
            return None
        if not (username and password) or ":" in username:
            raise SettingError("ZooKeeper's login needs zookeeper.auth.username (with no colon) and .auth.password")
        return cls(username, password, secures is not False)

    @property
    def acl(self) -> list[Any]:
        """Not even reading is left open: the znodes hold the users' hashes."""
        return [make_digest_acl(self.username, self.password, all=True)]

    def client_options(self) -> dict[str, Any]:
        auth_data = [("digest", f"{self.username}:{self.password}")]
        return {"auth_data": auth_data, "default_acl": self.acl if self.secures else None}

    def secure_tree(self, client: KazooClient, root: str, timeout: float) -> int:
        """Sets the ACL on every znode, and returns how many lacked it. It blocks."""
        level, acl, count = [root], self.acl, 0
        while level:
            asked = [(path, client.get_acls_async(path), client.get_children_async(path)) for path in level]
            level = []
            for path, acls, children in asked:
                try:
                    if acls.get(timeout=timeout)[0] != acl:
                        client.set_acls_async(path, acl).get(timeout=timeout)
                        count += 1
                    level += [f"{path}/{child}" for child in children.get(timeout=timeout)]
                except NoNodeError:
                    continue
        return count


class ZooKeeperLink:
    def __init__(self, settings: BrokerSettings) -> None:
        match = _CONNECT.fullmatch(connect := settings["zookeeper.connect"])
        if (
            not match
            or match[1].rstrip().endswith(",")
            or any(int(p) > 65535 for p in re.findall(r":(\d+)(?:,|$)", match[1]))
        ):
            raise SettingError(f"invalid value {connect[:100]!r} for zookeeper.connect: expected HOST:PORT,...[/PATH]")
        self.on_change: Callable[[], object] = lambda: None
        self._hosts, self._root = match[1].replace(" ", ""), f"{match[2]}/emberlog"
        self._timeout = settings["zookeeper.session.timeout.ms"] / 1000
        self._login = ZooKeeperLogin.from_settings(settings)
        self._log = _KazooLog(f"{__name__}.kazoo", logging.ERROR)  # it warns of every attempt to reconnect
        self._log.parent = logger
        retry = KazooRetry(max_tries=-1, delay=0.05, max_delay=0.5)
        options = self._login.client_options() if self._login else {}
        self._client = KazooClient(self._hosts, self._timeout, connection_retry=retry, logger=self._log, **options)
        self._companion: Companion | None = None

    def close_at_death(self) -> None:
        """Has the session closed as soon as this process dies. It comes before `open`."""
        try:
            self._companion = Companion(self._client.hosts, int(self._timeout * 1000))
        except OSError as error:
            logger.warning("no companion process (%s): if this broker dies, failover takes a session timeout", error)

    async def open(self, patience_ms: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._client.add_listener(self._tell_companion)
        self._client.add_listener(self._changed)
        connected = self._client.start_async()
        deadline = self._loop.time() + patience_ms / 1000
        while not connected.is_set():
            if self._loop.time() > deadline:
                raise ZooKeeperAwayError(f"cannot reach ZooKeeper at {self._hosts} (zookeeper.connect)")
            await asyncio.sleep(0.01)
        self._check_session_timeout()
        if self._login and self._login.secures:
            await self._secure_tree(self._login)

    async def close(self) -> None:
        """Ends the session, which tells the other brokers at once."""

        def close() -> None:
            self._client.stop()
            self._client.close()
            if self._companion:
                self._companion.dismiss()

        self.on_change = lambda: None
        await asyncio.get_running_loop().run_in_executor(None, close)

    async def _secure_tree(self, login: ZooKeeperLogin) -> None:
        try:
            count = await self._loop.run_in_executor(None, login.secure_tree, self._client, self._root, self._timeout)
        except (KazooException, self._client.handler.timeout_exception) as error:
            raise self._failure(error) from None
        if count:
            logger.warning(
                "secured %d open znodes under %s: only brokers with the login can use them", count, self._root
            )

    def _failure(self, error: Exception) -> ProtocolError:
        if isinstance(error, NoAuthError):
            problem = "zookeeper.auth.username and zookeeper.auth.password are missing or wrong"
            return StoreError(f"ZooKeeper at {self._hosts} refuses access to {self._root}: {problem}")
        return ZooKeeperAwayError(f"ZooKeeper at {self._hosts} did not answer: {type(error).__name__}")

    def _check_session_timeout(self) -> None:
        """A read renews the lease, which would outlast a session shorter than the one asked for."""
        granted_ms = self._log.granted_ms
        if granted_ms is not None and granted_ms < int(self._timeout * 1000):
            raise SettingError(
                f"ZooKeeper at {self._hosts} grants sessions of {granted_ms} ms at most: "
                "lower zookeeper.session.timeout.ms, or raise its maxSessionTimeout"
            )

    async def _commit(self, transaction: Any, lost_race: type[Exception]) -> bool:
        outcomes = await self._ask(transaction.commit_async)
        error = next((o for o in outcomes if isinstance(o, Exception) and not isinstance(o, RolledBackError)), None)
        if error is not None and not isinstance(error, lost_race):
            raise StoreError(f"ZooKeeper refused a change to {self._root}: {type(error).__name__}")
        return error is None

    async def _ask(self, send: Callable[[], Any]) -> Any:
        return (await self._ask_all(lambda: [send()]))[0]

    async def _ask_all(self, send: Callable[[], list[Any]]) -> list[Any]:
        if not self._client.connected:
            raise ZooKeeperAwayError(f"ZooKeeper at {self._hosts} is out of reach")
        try:
            async with asyncio.timeout(self._timeout):
                results = send()
                for result in reversed(results):
                    if not result.ready():
                        await self._completion(result)
                return [result.get_nowait() for result in results]
        except NoNodeError:
            raise
        except (KazooException, TimeoutError) as error:
            raise self._failure(error) from None

    async def _completion(self, result: Any) -> None:
        done = asyncio.Event()
        result.rawlink(lambda _: self._on_loop(done.set))
        await done.wait()

    def _tell_companion(self, _: object) -> None:
        """Kazoo calls this before it sends any request in a new session."""
        if self._companion and (session := self._client.client_id):
            self._companion.follow(*session)

    def _changed(self, _: object) -> None:
        self._on_loop(self.on_change)

    def _on_loop(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # kazoo's threads may outlast the loop
            self._loop.call_soon_threadsafe(callback)
