"""The data source's options that describe a key or a value."""

from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats.format import FRAMED, KINDS, STRATEGIES, Format
from emberlog_connectors.options import Options

_APPLIES_TO = {
    "subject.name.strategy": FRAMED,
    "record.name": FRAMED,
    "recursion.depth": ("registry", "avro", "json"),
    "delimiter": ("csv",),
}


def read_format(options: Options, part: str) -> Format | None:
    """Reads the format of the part "key" or "value". Returns None if no option is about that part."""
    kind = options.choice(f"{part}.format", {kind: kind for kind in KINDS}, None)
    schema = options.text(f"{part}.schema")
    given = [name for name in _APPLIES_TO if options.text(f"{part}.{name}") is not None]
    if kind is None and schema is None and not given:
        return None
    for name in given:
        if (kind or "registry") not in _APPLIES_TO[name]:
            raise OptionError(f"{part}.{name} needs {part}.format to be {' or '.join(_APPLIES_TO[name])}")
    delimiter = options.text(f"{part}.delimiter")
    return Format(
        kind or "registry",
        schema,
        part=part,
        strategy=options.choice(f"{part}.subject.name.strategy", STRATEGIES, "topic"),
        record_name=options.text(f"{part}.record.name"),
        recursion_depth=options.number(f"{part}.recursion.depth", 0, least=0),
        delimiter="," if delimiter is None else delimiter,
    )
