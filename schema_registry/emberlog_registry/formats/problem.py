"""How a comparison of two schemas reports what it found, and how much work it may do."""

from dataclasses import dataclass

from emberlog_registry.errors import InvalidSchemaError

MAX_COMPARISON_STEPS = 200_000
MOST_PROBLEMS = 1_000  # that one comparison reports


@dataclass(frozen=True)
class Direction:
    """Which of the two schemas reads. Only the new one can be changed, so the advice depends on it."""

    new_reads: bool

    @property
    def reader(self) -> str:
        return "the new schema" if self.new_reads else "the old schema"

    @property
    def writer(self) -> str:
        return "the old schema" if self.new_reads else "the new schema"

    def problem(self, path: str, fault: str, mend_reader: str, mend_writer: str) -> str:
        where = f"field {path!r}" if path else "the top level"
        return f"{where} {fault}: {mend_reader if self.new_reads else mend_writer}"


class StepBudget:
    """Unions compare each branch with each, so two small schemas can ask for any amount of work."""

    def __init__(self) -> None:
        self._left = MAX_COMPARISON_STEPS

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise InvalidSchemaError(
                f"comparing the schemas takes more than the limit of {MAX_COMPARISON_STEPS:,} steps"
            )


def child(path: str, name: str) -> str:
    """Every step keeps its path for messages, so only the end of a long one is kept."""
    return f"{path}.{name}"[-200:] if path else name
