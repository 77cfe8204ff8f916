import gc
import sys

import pytest

from emberlog_connectors.spark_internals import workers


@pytest.mark.parametrize(
    ("arguments", "expected"), [(["pyspark.sql.worker.write_into_data_source"], 1), (["run"], 0), ([], 0)]
)
def test_only_a_planning_worker_freezes_its_imports_and_only_once(monkeypatch, arguments, expected):
    freezes = []
    monkeypatch.setattr(gc, "freeze", lambda: freezes.append(1))
    monkeypatch.setattr(sys, "orig_argv", ["python", "-m", "pyspark.daemon", *arguments])
    monkeypatch.setattr(workers, "_frozen_modules", 0)
    workers.freeze_imports()
    workers.freeze_imports()
    assert len(freezes) == expected
