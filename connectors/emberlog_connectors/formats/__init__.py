"""How a topic's keys or values are written. docs/reference/schemas.md describes each format."""

from emberlog_connectors.formats.format import Decoder, Encoder, Format

__all__ = ["Decoder", "Encoder", "Format"]
