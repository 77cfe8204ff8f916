"""AlterConfigs replaces all of a resource's dynamic settings; IncrementalAlterConfigs changes those it names."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.handlers.describe_configs import TOPIC_RESOURCE, broker_scope, require_right
from emberlog_broker.server.rights import ALTER_CONFIGS, CHECKED_INSIDE
from emberlog_broker.settings.broker_table import BROKER_SETTINGS
from emberlog_broker.settings.setting import as_text
from emberlog_broker.settings.topic_table import TOPIC_SETTINGS
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_SET, _DELETE, _APPEND, _SUBTRACT = range(4)

_Change = Callable[[Message, Mapping[str, str]], dict[str, str]]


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
