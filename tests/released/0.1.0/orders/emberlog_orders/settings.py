"""The job's limits and times, and the services' settings. conf/orders.toml explains each."""

import tomllib
from decimal import Decimal
from email.utils import parseaddr
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from emberlog import EmberlogError
from emberlog_orders.mail.addresses import deliverable

_Span = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class MailSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sender: str = "shop@localhost"
    host: str | None = None
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 587
    security: Literal["starttls", "tls", "none"] | None = None
    username: str | None = None
    ca_file: str | None = None
    give_up_hours: Annotated[float, msgspec.Meta(ge=0)] = 72

    def __post_init__(self) -> None:
        try:
            is_usable = self.sender.isprintable() and deliverable(parseaddr(self.sender)[1]).isascii()
        except ValueError:
            is_usable = False
        if not is_usable:
            raise ValueError("sender must be an ASCII address, with or without a name: Shop <shop@example.com>")
        if self.username and self.security == "none":
            raise ValueError('a login needs security = "starttls" or "tls"')


class SearchSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str | None = None


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fraud_limit: Decimal = Decimal(2000)
    session_gap_minutes: _Span = 60
    future_tolerance_hours: _Span = 24
    session_memory_days: _Span = 30
    repeat_window_days: _Span = 30
    mail: MailSettings = MailSettings()
    search: SearchSettings = SearchSettings()

    def __post_init__(self) -> None:
        if not (self.fraud_limit.is_finite() and self.fraud_limit > 0):
            raise ValueError("fraud_limit must be above zero")


def read_settings(path: Path | None) -> Settings:
    if path is None:
        return Settings()
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Settings)
    except OSError as failure:
        raise EmberlogError(f"{path}: {failure.strerror}") from None
    except (ValueError, msgspec.ValidationError) as mistake:
        raise EmberlogError(f"{path}: {mistake}") from None
