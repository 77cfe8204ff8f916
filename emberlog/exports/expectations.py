"""Great Expectations takes seconds to load, so it has a module to itself."""

from emberlog_pipelines.quality.validator import ExpectationValidator as ExpectationValidator
