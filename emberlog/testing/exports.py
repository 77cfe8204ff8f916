"""The names that live in a sibling package, where `lazy_loader` can't reach."""

from emberlog_pipelines.harness import Harness as Harness
from emberlog_pipelines.harness import Outcome as Outcome
