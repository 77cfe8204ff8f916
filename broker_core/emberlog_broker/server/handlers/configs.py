"""The APIs for settings.

DescribeConfigs gives settings and where each value comes from. ListConfigResources lists what has settings.
AlterConfigs replaces all of a resource's dynamic settings; IncrementalAlterConfigs changes those it names.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from emberlog_broker.metadata.store import ALL_BROKERS
from emberlog_broker.metadata.topics import check_topic_name
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER_CONFIGS, CHECKED_INSIDE, CLUSTER, DESCRIBE_CONFIGS, TOPIC, whole
from emberlog_broker.settings.broker_table import BROKER_SETTINGS
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_broker.settings.setting import Setting, SettingSource, SettingValue, as_text
from emberlog_broker.settings.topic_table import TOPIC_SETTINGS
from emberlog_common.kafka.acls import Operation
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4
_TYPE_IDS = {"boolean": 1, "string": 2, "int": 3, "short": 4, "long": 5, "double": 6, "list": 7, "password": 9}
_SET, _DELETE, _APPEND, _SUBTRACT = range(4)

_Change = Callable[[Message, Mapping[str, str]], dict[str, str]]


@handles("describe_configs", 1, 4, needs=CHECKED_INSIDE)
async def describe_configs(context: Context, request: Message) -> Body:
    await context.broker.controller.refresh_if_possible()
    results = []
    for resource in {(r.resource_type, r.resource_name): r for r in request.resources}.values():
        result = {"resource_type": resource.resource_type, "resource_name": resource.resource_name}
        try:
            require_right(context, DESCRIBE_CONFIGS, resource)
            entries = _entries(context.broker, resource)
        except ProtocolError as error:
            results.append(result | {"error_code": error.code, "error_message": str(error)})
            continue
        if keys := set(resource.configuration_keys or ()):
            entries = [entry for entry in entries if entry["name"] in keys]
        for entry in entries:
            if not request.include_synonyms:
                del entry["synonyms"]
            if not request.include_documentation:
                del entry["documentation"]
        results.append(result | {"configs": entries})
    return {"results": results}


def require_right(context: Context, operation: Operation, resource: Message) -> None:
    if resource.resource_type == TOPIC_RESOURCE:
        context.session.require(operation, TOPIC, resource.resource_name)
    else:
        context.session.require(operation, CLUSTER)


def broker_scope(broker: Broker, resource: Message) -> str:
    """Returns the scope that a resource other than a topic names."""
    if resource.resource_type != BROKER_RESOURCE:
        raise ProtocolError(ErrorCode.invalid_request, "only topics and brokers have settings")
    if resource.resource_name not in (ALL_BROKERS, str(broker.node_id)):
        problem = f"this is broker {broker.node_id}, not {resource.resource_name[:100]!r}"
        raise ProtocolError(ErrorCode.invalid_request, problem)
    return str(resource.resource_name)


def topic_entries(settings: BrokerSettings, configs: Mapping[str, str]) -> list[Body]:
    values = settings.for_topic(configs)
    return [
        _entry(setting, values[name], settings.topic_candidates(name, configs), read_only=False)
        for name, setting in sorted(TOPIC_SETTINGS.items())
    ]


def _entries(broker: Broker, resource: Message) -> list[Body]:
    settings = broker.settings
    if resource.resource_type == TOPIC_RESOURCE:
        check_topic_name(resource.resource_name)
        return topic_entries(settings, broker.topics.require(resource.resource_name).configs)
    if broker_scope(broker, resource) == ALL_BROKERS:
        configs = broker.metadata.image.broker_configs.get(ALL_BROKERS, {})
        return [
            _entry(BROKER_SETTINGS[name], text, [SettingValue(name, text, SettingSource.ALL_BROKERS)], read_only=False)
            for name, text in sorted(configs.items())
        ]
    return [
        _entry(setting, settings[name], settings.candidates(name), read_only=not setting.dynamic)
        for name, setting in sorted(BROKER_SETTINGS.items())
    ]


def _entry(setting: Setting, value: Any, candidates: list[SettingValue], *, read_only: bool) -> Body:
    if secret := setting.type == "password":
        value, candidates = None, [candidate._replace(value=None) for candidate in candidates]
    return {
        "name": setting.name,
        "value": as_text(value),
        "is_sensitive": secret,
        "read_only": read_only,
        "config_source": candidates[0].source if candidates else SettingSource.DEFAULT,
        "config_type": _TYPE_IDS[setting.type],
        "documentation": setting.doc,
        "synonyms": [{"name": c.name, "value": as_text(c.value), "source": c.source} for c in candidates],
    }


@handles("list_config_resources", 1, 1, needs=whole(DESCRIBE_CONFIGS, CLUSTER))  # version 0 is for client metrics only
def list_config_resources(context: Context, request: Message) -> Body:
    names = {
        TOPIC_RESOURCE: [topic.name for topic in context.broker.topics],
        BROKER_RESOURCE: [str(node_id) for node_id in context.broker.metadata.live_brokers],
    }
    return {
        "config_resources": [
            {"resource_type": kind, "resource_name": name}
            for kind in dict.fromkeys(request.resource_types or names)
            for name in names.get(kind, ())
        ]
    }


@handles("alter_configs", 0, 2, needs=CHECKED_INSIDE)
async def alter_configs(context: Context, request: Message) -> Body:
    return await _alter_each(context, request, _replaced)


@handles("incremental_alter_configs", 0, 1, needs=CHECKED_INSIDE)
async def incremental_alter_configs(context: Context, request: Message) -> Body:
    return await _alter_each(context, request, _amended)


async def _alter_each(context: Context, request: Message, change: _Change) -> Body:
    asked = Counter((resource.resource_type, resource.resource_name) for resource in request.resources)
    controller, responses = context.broker.controller, []
    for resource in request.resources:
        kind, name, apply = resource.resource_type, resource.resource_name, partial(change, resource)
        response = {"resource_type": kind, "resource_name": name}
        try:
            require_right(context, ALTER_CONFIGS, resource)
            if asked[kind, name] > 1 or len({config.name for config in resource.configs}) < len(resource.configs):
                raise ProtocolError(ErrorCode.invalid_request, "the request names a resource or a setting twice")
            if kind == TOPIC_RESOURCE:
                await controller.alter_topic_configs(name, apply, validate_only=request.validate_only)
            else:
                scope = broker_scope(context.broker, resource)
                await controller.alter_broker_configs(scope, apply, validate_only=request.validate_only)
        except ProtocolError as error:
            response |= {"error_code": error.code, "error_message": str(error)}
        responses.append(response)
    return {"responses": responses}


def _replaced(resource: Message, current: Mapping[str, str]) -> dict[str, str]:
    return {config.name: _value(config) for config in resource.configs}


def _amended(resource: Message, current: Mapping[str, str]) -> dict[str, str]:
    table = TOPIC_SETTINGS if resource.resource_type == TOPIC_RESOURCE else BROKER_SETTINGS
    configs = dict(current)
    for config in resource.configs:
        name, operation = config.name, config.config_operation
        if operation == _SET:
            configs[name] = _value(config)
        elif operation == _DELETE:
            configs.pop(name, None)
        elif operation not in (_APPEND, _SUBTRACT):
            raise ProtocolError(ErrorCode.invalid_request, f"unknown operation {operation}")
        elif name not in table or table[name].type != "list":
            raise ProtocolError(ErrorCode.invalid_config, f"{name[:100]!r} is not a list")
        else:
            items, given = _items(configs.get(name, as_text(table[name].default) or "")), _items(_value(config))
            configs[name] = ",".join(items | given if operation == _APPEND else (i for i in items if i not in given))
    return configs


def _items(text: str) -> dict[str, None]:
    return dict.fromkeys(item.strip() for item in text.split(",") if item.strip())


def _value(config: Message) -> str:
    if config.value is None:
        raise ProtocolError(ErrorCode.invalid_request, f"{config.name[:100]!r} needs a value")
    return str(config.value)
