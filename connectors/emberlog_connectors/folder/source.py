"""`emberlog.FolderSource`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import PathName
from emberlog_connectors.connect.source import OpenedSource, check_pace, streamed
from emberlog_connectors.folder.lines import CsvLines, Lines, LogLines
from emberlog_connectors.folder.reader import FolderReader
from emberlog_connectors.formats import Format


@dataclass(frozen=True)
class FolderSource:
    """A `Connector`'s source: the files in a folder, as they appear, grow and rotate.

    >>> source = FolderSource("logs", format="log", glob="*.log", pattern="(?P<level>[A-Z]+) (?P<message>.*)")

    Args:
        path: The folder. Folders inside it are not read.
        format: The format of the files, which are in UTF-8.
        schema: The columns, such as "id string, total int". A log needs none.
        glob: The names of the files to read.
        delimiter: The character between the fields of a CSV file.
        header: Whether a CSV file's first line names its columns.
        pattern: For a log, an RE2 expression whose named groups are the columns. By default, there is one, `line`.
        settle_seconds: How long a CSV file or rotated log must stay unchanged before an unended last line is taken.
        max_rows: The most rows in a batch.
    """

    path: PathName
    _: KW_ONLY
    format: Literal["csv", "jsonl", "log"]
    schema: Any = None
    glob: str = "*"
    delimiter: str = ","
    header: bool = True
    pattern: str | None = None
    settle_seconds: float = 5
    max_rows: int = 100_000

    def open(self, connector: str) -> OpenedSource:
        reader = self._reader()
        return OpenedSource(f"a folder of {self.format} files", reader.schema, streamed(reader), reader.warnings)

    def _reader(self) -> FolderReader:
        check_pace(self.max_rows, self.settle_seconds)
        if not (path := Path(self.path).absolute()).is_dir():
            raise DefinitionError(f"{path} is not a folder")
        if "/" in self.glob:
            raise DefinitionError("glob matches the names in one folder, so it has no slash")
        return FolderReader(path, self.glob, self._lines(), self.settle_seconds, self.max_rows)

    def _lines(self) -> Lines:
        if self.format not in ("csv", "jsonl", "log"):
            raise DefinitionError(f"a folder's format is csv, jsonl or log, not {self.format!r}")
        if self.format != "csv" and (self.delimiter != "," or not self.header):
            raise DefinitionError("delimiter and header are for the format csv")
        schema = self.schema.jsonValue() if hasattr(self.schema, "jsonValue") else self.schema
        if self.format == "log":
            return LogLines(self.pattern, schema)
        if self.pattern is not None:
            raise DefinitionError("pattern is for the format log; glob chooses the files")
        if schema is None:
            raise DefinitionError(f"the format {self.format} needs a schema, such as 'id string, price decimal(9,2)'")
        if self.format == "csv":
            return CsvLines(schema, self.delimiter, self.header)
        return Lines(Format("json", schema, part="source"))
