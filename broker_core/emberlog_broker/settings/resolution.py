"""Which value counts: the topic's, then this broker's dynamic one, the cluster's, the file's, and the default."""

import difflib
from collections.abc import Mapping
from itertools import dropwhile
from typing import Any

from emberlog_broker.settings.broker_table import BROKER_SETTINGS
from emberlog_broker.settings.security_table import is_about_security, listener_setting
from emberlog_broker.settings.setting import Setting, SettingSource, SettingValue
from emberlog_broker.settings.topic_table import BROKER_SYNONYMS, TOPIC_SETTINGS
from emberlog_common.errors import SettingError
from emberlog_common.kafka.protocol.extensions import MIRROR_SOURCE, is_mirrored

_SYNONYMS_OF = {name: tuple(synonyms) for synonyms in BROKER_SYNONYMS.values() for name in synonyms}


class BrokerSettings:
    """Immutable; `settings[name]` is the typed value that counts."""

    def __init__(
        self,
        static: Mapping[str, str],
        this_broker: Mapping[str, str] | None = None,
        all_brokers: Mapping[str, str] | None = None,
    ) -> None:
        self._static = static
        others = {name: listener_setting(name.lower()) for name in static if name not in BROKER_SETTINGS}
        self.per_listener = {name.lower(): setting.parse(static[name]) for name, setting in others.items() if setting}
        self.without_effect = [name for name, setting in others.items() if setting is None]
        if unknown := next(filter(is_about_security, self.without_effect), None):
            hint = nearest_hint(unknown, BROKER_SETTINGS)
            raise SettingError(f"the security setting {unknown[:100]!r} is not supported{hint}")
        from_file = {name: BROKER_SETTINGS[name].parse(static[name]) for name in static if name in BROKER_SETTINGS}
        self._layers = {
            SettingSource.THIS_BROKER: _parse_dynamic(this_broker or {}),
            SettingSource.ALL_BROKERS: _parse_dynamic(all_brokers or {}),
            SettingSource.FILE: _with_older_names(from_file),
            SettingSource.DEFAULT: {name: s.default for name, s in BROKER_SETTINGS.items() if s.default is not None},
        }
        self._values: dict[str, Any] = dict.fromkeys(BROKER_SETTINGS)
        for layer in reversed(self._layers.values()):
            self._values |= layer
        self._topic_defaults = {name: self._topic_default(name) for name in TOPIC_SETTINGS}
        self.for_topic({})

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def for_listener(self, listener: str, name: str, mechanism: str = "") -> Any:
        """Returns the listener's own value, if it has one; `sasl.jaas.config` may also be a mechanism's own."""
        prefixed = (f"listener.name.{listener}.{part}{name}".lower() for part in (f"{mechanism}.", ""))
        return next((self.per_listener[own] for own in prefixed if own in self.per_listener), self[name])

    def with_dynamic(self, this_broker: Mapping[str, str], all_brokers: Mapping[str, str]) -> "BrokerSettings":
        return BrokerSettings(self._static, this_broker, all_brokers)

    def candidates(self, name: str) -> list[SettingValue]:
        """A broker setting's values and its synonyms', as Kafka lists them: by source, from its own first value on."""
        found = [
            SettingValue(synonym, layer[synonym], source)
            for source, layer in self._layers.items()
            for synonym in _SYNONYMS_OF.get(name, (name,))
            if synonym in layer
        ]
        return list(dropwhile(lambda candidate: candidate.name != name, found))

    def topic_candidates(self, name: str, configs: Mapping[str, str]) -> list[SettingValue]:
        """Returns the values given for a topic setting, strongest first."""
        own = (
            [SettingValue(name, TOPIC_SETTINGS[name].parse(configs[name]), SettingSource.TOPIC)]
            if name in configs
            else []
        )
        return own + (self.candidates(next(iter(BROKER_SYNONYMS[name]))) if name in BROKER_SYNONYMS else [])

    def for_topic(self, configs: Mapping[str, str]) -> dict[str, Any]:
        """Every topic setting's value, for a topic with these settings of its own. Raises if they are invalid."""
        values = self._topic_defaults | {
            name: _known(name, TOPIC_SETTINGS, "topic").parse(text) for name, text in configs.items()
        }
        if values["min.compaction.lag.ms"] > values["max.compaction.lag.ms"]:
            raise SettingError("min.compaction.lag.ms must not be above max.compaction.lag.ms")
        if values["remote.storage.enable"]:
            _check_tiered(values)
        return values

    def check_topic_change(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        values, was_tiered = self.for_topic(after), self.for_topic(before)["remote.storage.enable"]
        if values["remote.storage.enable"] and not (was_tiered or self["remote.log.storage.system.enable"]):
            raise SettingError("remote.storage.enable needs remote.log.storage.system.enable on the brokers")
        # A topic in use is not held to this, since a bulk write or a restored broker may have other defaults.
        for whole in ("retention.ms", "retention.bytes") if values["remote.storage.enable"] else ():
            if values[whole] >= 0 and (values[f"local.{whole}"] == -1 or values[f"local.{whole}"] > values[whole]):
                raise SettingError(f"local.{whole} must not be above {whole}")
        if was_tiered and not (values["remote.storage.enable"] or values["remote.log.delete.on.disable"]):
            raise SettingError(
                "turning remote.storage.enable off deletes the records that are only in the object store: "
                "to agree, set remote.log.delete.on.disable=true too"
            )

    def _topic_default(self, name: str) -> Any:
        for synonym, factor in BROKER_SYNONYMS.get(name, {}).items():
            if (value := self._values[synonym]) is not None:
                return value if factor == 1 or value < 0 else value * factor
        return TOPIC_SETTINGS[name].default


def _check_tiered(values: Mapping[str, Any]) -> None:
    if "compact" in values["cleanup.policy"]:
        raise SettingError("remote.storage.enable is not for compacted topics")
    if is_mirrored(values[MIRROR_SOURCE]):  # a mirror trims and restarts the log, but not what is uploaded
        raise SettingError("remote.storage.enable is not for a mirrored topic before its cut-over")
    if values["remote.log.copy.disable"]:
        raise SettingError("remote.log.copy.disable is not supported on a tiered topic")


def nearest_hint(name: str, table: Mapping[str, Setting]) -> str:
    nearest = difflib.get_close_matches(name[:100], table, n=1, cutoff=0.9)
    return f" (did you mean {nearest[0]}?)" if nearest else ""


def _known(name: str, table: Mapping[str, Setting], kind: str) -> Setting:
    if name not in table:
        raise SettingError(f"unknown {kind} setting {name[:100]!r}{nearest_hint(name, table)}")
    return table[name]


def _parse_dynamic(configs: Mapping[str, str]) -> dict[str, Any]:
    for name in configs:
        if not _known(name, BROKER_SETTINGS, "broker").dynamic:
            raise SettingError(f"{name} cannot change while the broker runs")
    return {name: BROKER_SETTINGS[name].parse(text) for name, text in configs.items()}


def _with_older_names(values: dict[str, Any]) -> dict[str, Any]:
    if values.get("broker.id", -1) >= 0 and values.setdefault("node.id", values["broker.id"]) != values["broker.id"]:
        raise SettingError("node.id and broker.id differ: set only node.id")
    if "log.dir" in values:
        values.setdefault("log.dirs", values["log.dir"])
    if values.get("log.dirs") == ():
        raise SettingError("log.dirs is empty: name the data directory")
    return values
