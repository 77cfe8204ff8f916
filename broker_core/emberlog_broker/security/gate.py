"""One broker's security: its listeners' demands, and the users and ACLs now in force."""

import asyncio
import ipaddress
import logging
from collections.abc import Iterable, Mapping

from emberlog_broker.security.access import AccessControl
from emberlog_broker.security.accounts import Accounts
from emberlog_broker.security.acls import is_principal
from emberlog_broker.security.authorizer import Authorizer
from emberlog_broker.security.listener import Listener
from emberlog_broker.security.session import ClientSession
from emberlog_broker.settings.listeners import Endpoint
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import SettingError

logger = logging.getLogger(__name__)

ACLS_ARE_OFF = "every client may do everything"


class Gate:
    def __init__(self, settings: BrokerSettings, listeners: Iterable[str]) -> None:
        self.listeners = {name: Listener.from_settings(settings, name) for name in listeners}
        self.accounts = Accounts(settings["sasl.credentials.file"])
        self.sessions: set[ClientSession] = set()  # of the users who can be deleted while it runs
        self.hashing = asyncio.Lock()  # logins must leave the other threads to the disk
        self._super_users = [name.strip() for name in settings["super.users"].split(";") if name.strip()]
        if odd := next((name for name in self._super_users if not is_principal(name) or ",User:" in name), None):
            raise SettingError(f"invalid value {odd[:100]!r} in super.users: expected User:NAME;User:OTHER")
        self._open_without_acls = settings["allow.everyone.if.no.acl.found"]
        self.authorizer = self._authorizer() if settings["authorizer.class.name"] else None
        # A file's reader would pass by whatever the network checks.
        self.shows_files = not (self.authorizer or any(one.tls or one.mechanisms for one in self.listeners.values()))

    @property
    def access(self) -> AccessControl:
        return self.accounts.access

    def update(self, access: AccessControl) -> None:
        before, self.accounts.access = self.access, access
        if self.authorizer and access.acls is not before.acls:
            self.authorizer = self._authorizer()
        if access.users is not before.users:
            self.end_sessions_of_deleted_users()

    def end_sessions_of_deleted_users(self) -> None:
        deleted = {user for user in {session.user for session in self.sessions} if not self.accounts.knows(str(user))}
        for session in self.sessions if deleted else ():
            if session.user in deleted:
                session.end(f"the user {session.user!r} has been deleted")

    def warn_of_gaps(self, bound: Mapping[str, Endpoint]) -> None:
        for name, listener in self.listeners.items():
            if ipaddress.ip_address(bound[name].host).is_loopback:
                continue
            where = f"listener {name} ({bound[name]}) is open beyond this machine"
            if not listener.authenticates:
                logger.warning("%s with no authentication: use SASL_SSL or mutual TLS (docs/security.md)", where)
            elif listener.tls is None:
                logger.warning("%s with no TLS: records and logins can be read on the way", where)
        if (self._super_users or self.access.acls) and not self.authorizer:
            logger.warning("%s: ACLs need authorizer.class.name=StandardAuthorizer", ACLS_ARE_OFF)
        if self.accounts.is_empty and all(one.mechanisms and not one.plain_users for one in self.listeners.values()):
            logger.warning("nobody can log in: create the first user with `emberlog user create NAME --offline FILE`")

    def _authorizer(self) -> Authorizer:
        return Authorizer(self.access.acls, self._super_users, self._open_without_acls)
