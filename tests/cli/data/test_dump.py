import pytest

from emberlog_common.kafka.records.compression import Compression
from emberlog_common.kafka.records.record import Record, build_batch, build_marker
from tests.support.commands import Commands

RECORDS = [Record(timestamp=5, key=b"k", value=b"\x1b", headers=[("h", b"\xff")]), Record(timestamp=6)]
DATA = bytes(build_batch(RECORDS, compression=Compression.GZIP))
MARKER = bytes(build_marker(7, 0, committed=False, timestamp=9))
CLI = Commands("")


@pytest.fixture
def segment(tmp_path):
    return tmp_path / f"{0:020}.log"


def test_lists_batches_markers_and_records(segment):
    segment.write_bytes(DATA + MARKER)
    data, marker = CLI.json_lines("dump", segment.parent, "--records")
    assert (data["last_offset"], data["compression"], data["problem"]) == (1, "gzip", None)
    assert data["records"][0]["headers"] == [{"key": "h", "value": {"base64": "/w=="}}]
    assert (marker["position"], marker["producer_id"], marker["marker"]) == (len(DATA), 7, "abort")
    lines = CLI.run("dump", segment, "--records").splitlines()
    assert lines[2].startswith(r'    offset=0 timestamp=5 key="k" value="\u001b"')
    assert lines[3] == "    offset=1 timestamp=6 key=null value=null"
    assert len(CLI.run("dump", segment).splitlines()) == 3


@pytest.mark.parametrize(
    ("damage", "problem", "batches"),
    [
        (DATA[:-1] + b"?" + MARKER, "fails its checksum", 3),
        (DATA[:-1], "the file ends inside a batch", 2),
        (DATA[:10], "the last 10 bytes start no batch", 2),
        (bytes(100), "the last 100 bytes start no batch", 2),
    ],
    ids=["checksum", "torn batch", "torn header", "zeros"],
)
def test_damage_is_located_and_exits_with_1(segment, damage, problem, batches):
    segment.write_bytes(DATA + damage)
    outcome = CLI.attempt("dump", segment, "--json")
    assert (outcome.code, len(outcome.data.splitlines())) == (1, batches)
    assert outcome.error.startswith(f"{segment} at byte {len(DATA)}: ")
    assert problem in outcome.error


def test_other_paths_are_refused(segment):
    assert "No such file" in CLI.failure("dump", segment)
    assert "nor a partition's folder" in CLI.failure("dump", segment.parent)
