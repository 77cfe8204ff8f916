"""The brokers' login to ZooKeeper, and the ACL that keeps everybody else from their znodes."""

from dataclasses import dataclass, field
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import NoNodeError
from kazoo.security import make_digest_acl

from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import SettingError


@dataclass(frozen=True)
class ZooKeeperLogin:
    username: str
    password: str = field(repr=False)
    locks: bool = True

    @classmethod
    def from_settings(cls, settings: BrokerSettings) -> "ZooKeeperLogin | None":
        username, password, locks = (settings[f"zookeeper.{n}"] for n in ("auth.username", "auth.password", "set.acl"))
        if not (username or password or locks):
            return None
        if not (username and password) or ":" in username:
            raise SettingError("ZooKeeper's login needs zookeeper.auth.username (with no colon) and .auth.password")
        return cls(username, password, locks is not False)

    @property
    def acl(self) -> list[Any]:
        """Not even reading is left open: the znodes hold the users' hashes."""
        return [make_digest_acl(self.username, self.password, all=True)]

    def client_options(self) -> dict[str, Any]:
        auth_data = [("digest", f"{self.username}:{self.password}")]
        return {"auth_data": auth_data, "default_acl": self.acl if self.locks else None}

    def lock_tree(self, client: KazooClient, root: str, timeout: float) -> int:
        """Blocks. Returns how many znodes were not yet locked."""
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
