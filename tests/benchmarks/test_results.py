import json

import pytest

from benchmarks import report
from benchmarks.__main__ import BENCHMARKS, record
from benchmarks.report import PAGE, advantage, fill
from benchmarks.results import Comparison, figure, in_turns, percentile, read_rows

LABELS = {"machine": "2 cores", "date": "2030-01-02"}


def comparison(name="Scan", better="higher", target=2):
    return Comparison(name, "s", [4, 100, 6], [3, 1, 3], "Kafka", better, target)


@pytest.mark.parametrize(
    ("better", "target", "met"),
    [("higher", 1.9, True), ("higher", 2, True), ("higher", 2.1, False), ("lower", 1.9, False), ("lower", 2, True)],
)
def test_the_ratio_of_medians_is_held_against_the_target(better, target, met):
    row = comparison(better=better, target=target).as_row()
    assert (row["ratio"], row["met"]) == (2, met)
    assert row["emberlog"] == {"median": 6, "min": 4, "max": 100, "samples": [4, 100, 6]}
    assert advantage(row, row["ratio"]) == (2 if better == "higher" else 0.5)


def test_sides_take_turns_and_warm_ups_do_not_count():
    clock = iter(range(100))
    assert in_turns([clock.__next__] * 2, repeats=3, warm_ups=2) == [[4, 6, 8], [5, 7, 9]]


def test_percentiles_and_figures():
    assert [percentile(range(100, -1, -1), percent) for percent in (50, 99)] == [50, 99]
    assert [figure(number) for number in (0.012345, 9.996, 99.96, 123456)] == ["0.0123", "10", "100", "123,000"]


def test_a_run_replaces_only_its_own_rows_and_a_failure_loses_none(tmp_path):
    def failing():
        yield comparison("Early")
        raise TimeoutError("no broker\nat all")

    file = tmp_path / "build" / "bench.json"
    record("first", lambda: (comparison(name) for name in ("Old", "Older")), file, LABELS)
    record("second", lambda: (comparison(name) for name in ("Kept",)), file, LABELS)
    record("first", failing, file, LABELS)
    rows = json.loads(file.read_text())
    assert [[row[key] for key in ("name", "ratio", "target", "met")] for row in rows] == [
        ["Early", 2, 2, True],
        ["first", None, None, False],
        ["Kept", 2, 2, True],
    ]
    assert rows[1]["error"] == "TimeoutError: no broker"


def test_the_page_shows_a_miss_as_a_miss_and_explains_every_benchmark():
    rows = [comparison(target=3).as_row() | LABELS | {"steal": 0.1, "benchmark": "connector"}]
    page = fill(PAGE.read_text(), rows)
    assert "0 of 1 targets were met" in page
    assert "| Scan | 6 s (4 to 100) | Kafka | 3 s (1 to 3) | 2 | ≥ 3 | MISS |" in page
    assert fill(page, rows) == page
    assert all(f"`{name}`" in page for name in BENCHMARKS)


def test_the_page_keeps_peers_apart_from_emberlog_itself():
    _, peers, own = fill(PAGE.read_text(), read_rows(report.RECORDED)).split("\n### Against ")
    assert "| Apache Kafka |" in peers
    assert "| a tenth of the log |" in own
    assert "Kafka |" not in own.partition("<!--")[0]
    assert "| Emberlog at" not in peers


def test_a_report_keeps_the_rows_that_were_not_run_again_and_counts_only_targets(tmp_path, monkeypatch):
    files = {"PAGE": tmp_path / "page.md", "RECORDED": tmp_path / "recorded.json", "RESULTS": tmp_path / "bench.json"}
    for name, file in files.items():
        monkeypatch.setattr(report, name, file)
    report.PAGE.write_text(PAGE.read_text())
    record("first", lambda: (comparison(name) for name in ("Stale",)), report.RECORDED, LABELS)
    record("second", lambda: (comparison(name) for name in ("Kept",)), report.RECORDED, LABELS)
    later = LABELS | {"date": "2030-02-03", "flags": "--rounds 3"}
    record("first", lambda: (comparison(name, target=None) for name in ("New",)), report.RESULTS, later)
    report.main()
    page = report.PAGE.read_text()
    assert "1 of 1 targets were met" in page
    assert "- `first` with `--rounds 3`: on 2030-02-03, on 2 cores." in page
    assert "- `second`: on 2030-01-02, on 2 cores." in page
    assert "| 2 | none | reported |\n| Kept |" in page
    assert "Stale" not in page
    assert "New / Kafka" in (tmp_path / "page.svg").read_text()
