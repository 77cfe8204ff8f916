import csv
import io
import os
import random
import shutil
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from emberlog import EmberlogError, FolderSource
from emberlog_connectors.folder import source as folder_reader
from tests.support.connect import Following


def append(path, data):
    with path.open("ab") as file:
        file.write(data.encode() if isinstance(data, str) else data)


def age(path):
    os.utime(path, (1, 1))


@pytest.fixture
def log(tmp_path):
    return Following(FolderSource(tmp_path, format="log", glob="*.log", settle_seconds=3600))


def test_a_half_written_line_waits_until_its_file_is_rotated_away(tmp_path, log):
    append(tmp_path / "a.log", "one\r\ntw")
    age(tmp_path / "a.log")
    assert log.values() == ["one"]
    assert log.reader.warnings() == ["a last line waits for its line end: 'a.log'"]
    append(tmp_path / "a.log", "o\nthr")
    assert log.values() == ["two"]
    (tmp_path / "a.log").rename(tmp_path / "a.log.1")
    append(tmp_path / "a.log", "four\n")
    assert log.values() == ["four"]
    age(tmp_path / "a.log.1")
    assert (log.values(), log.bad) == (["thr"], [])


@pytest.mark.parametrize("seed", range(12))
def test_every_line_comes_once_through_rotations_and_restarts(tmp_path, seed):
    log, live = Following(FolderSource(tmp_path, format="log", glob="*.log", max_rows=7)), tmp_path / "a.log"
    chance, written, read, planned = random.Random(seed), [], [], None
    live.touch()
    for _ in range(120):
        step = chance.choice(["write"] * 3 + ["plan", "read", "restart", "rotate"])
        if step == "write":
            new = [f"{len(written) + n} {'x' * chance.choice([1, 900])}" for n in range(chance.randint(1, 5))]
            append(live, "".join(line + "\n" for line in new))
            written += new
        elif step == "rotate":
            for number in range(len(list(tmp_path.iterdir())) - 1, 0, -1):
                (tmp_path / f"a.log.{number}").rename(tmp_path / f"a.log.{number + 1}")
            (shutil.copy if seed % 2 else os.rename)(live, tmp_path / "a.log.1")
            planned = planned or (log.plan() if chance.random() < 0.5 else None)
            live.write_text("")
        elif step == "restart":
            log.restart()
        elif step == "plan":
            planned = planned or log.plan()
        elif planned:
            read, planned = read + [row["line"] for row in log.read(*planned)], None
    read += [row["line"] for row in log.read(*planned)] if planned else []
    assert (sorted(read + log.values()), log.bad) == (sorted(written), [])


@pytest.mark.parametrize("count", [2, 2000])
def test_lines_written_between_the_copy_and_the_truncation(tmp_path, log, count):
    append(tmp_path / "a.log", "".join(f"line {n}\n" for n in range(count)))
    shutil.copy(tmp_path / "a.log", tmp_path / "a.log.1")
    append(tmp_path / "a.log", "late\n")
    assert len(log.values()) == count + 1
    (tmp_path / "a.log").write_text("new\n")
    assert (log.values(), log.bad) == (["new"], [])


def test_a_rotated_file_comes_before_its_successor_of_the_same_age(tmp_path, log):
    for name, line in (("a.log.1", "old\n"), ("a.log", "new\n")):
        append(tmp_path / name, line)
        age(tmp_path / name)
    assert log.values() == ["old", "new"]


def test_what_vanishes_unread_is_reported(tmp_path, log):
    append(tmp_path / "a.log", "one\n")
    planned = log.plan()
    (tmp_path / "a.log").unlink()
    assert log.read(*planned) == []
    assert log.bad == [("a.log:1", "the file was removed or replaced before its bytes 0 to 4 were read")]


def test_which_files_are_read(tmp_path):
    for name in ("a", ".hidden", "_SUCCESS", "b.tmp", "c.gz", os.fsdecode(b"d\xff")):
        append(tmp_path / name, f"{name[0]}\n")
    (tmp_path / "current").symlink_to("a")
    (tmp_path / "folder").mkdir()
    log = Following(FolderSource(tmp_path, format="log"))
    assert log.values() == ["a", "d"]
    assert log.reader.warnings() == ["compressed files are not read: 'c.gz'"]


def test_a_replaced_file_is_new_unless_it_begins_as_before(tmp_path, log):
    def replace(middle, more=""):
        (tmp_path / "next.tmp").write_text("same\n" * 2000 + middle + "same\n" * 2000 + more)
        (tmp_path / "next.tmp").replace(tmp_path / "a.log")
        return len(log.values())

    assert [replace("5\n"), replace("5\n"), replace("5\n", "more\n"), replace("7\n", "more\n")] == [4001, 0, 1, 4002]


def test_once_stops_at_what_was_there(tmp_path, log):
    append(tmp_path / "a.log", "one\n")
    log.reader.stop_at_present_end()
    append(tmp_path / "a.log", "two\n")
    append(tmp_path / "b.log", "three\n")
    assert log.values() == ["one"]


def test_a_pattern_makes_columns(tmp_path):
    append(tmp_path / "a", b"2024-05-01T12:00:00+02:00 200 hi there\nnoise\nnever 1 x\n\xff 1 x\n- - \n")
    pattern = r"^(?P<at>\S+) (?P<status>\S+) (?P<text>.*)"
    log = Following(FolderSource(tmp_path, format="log", pattern=pattern, schema="at timestamp, status int"))
    assert log.batch() == [
        {"at": datetime(2024, 5, 1, 10, tzinfo=UTC), "status": 200, "text": "hi there"},
        {"at": None, "status": None, "text": ""},
    ]
    assert log.bad == [
        ("a:2", "it does not match the pattern"),
        ("a:3", "field at: it does not fit the type timestamp[us, tz=UTC]"),
        ("a:4", "it is not UTF-8"),
    ]


def test_csv_goes_by_each_file_s_header(tmp_path):
    append(
        tmp_path / "a.csv", '\ufeff"Price";extra; id\r\n1.50;;"two\r\nlines"\r\n\r\n2;;5" nail\n1.555;;c\n"3;;d\n4;;e'
    )
    append(tmp_path / "b.csv", "id;cost\nf;1\n")
    append(tmp_path / "c.csv", "id;price\rg;1\r")
    for name in "abc":
        age(tmp_path / f"{name}.csv")
    files = Following(FolderSource(tmp_path, format="csv", schema="id string, price decimal(9,2)", delimiter=";"))
    assert files.batch() == [
        {"id": "two\r\nlines", "price": Decimal("1.50")},
        {"id": '5" nail', "price": 2},
        {"id": "e", "price": 4},
    ]
    assert [origin for origin, _ in files.bad] == ["a.csv:6", "a.csv:7", "b.csv:1", "b.csv:2", "c.csv:1"]
    assert files.bad[3][1] == "the file's header has no column price"


def test_csv_that_grows_by_single_bytes(tmp_path):
    rows, text = [['a,"b"\n\nc', "1"], ["é", "22"], ['"\n"', "333"]], io.StringIO()
    csv.writer(text).writerows([["text", "n"], *rows])
    files, read = (
        Following(FolderSource(tmp_path, format="csv", schema="text string, n string", settle_seconds=999)),
        [],
    )
    for byte in text.getvalue().encode():
        append(tmp_path / "a.csv", bytes([byte]))
        read += [list(row.values()) for row in files.batch()]
    assert (read, files.bad) == (rows, [])


def test_json_lines_take_a_last_line_once_it_is_whole(tmp_path):
    files = Following(FolderSource(tmp_path, format="jsonl", schema="n bigint not null"))
    append(tmp_path / "a.jsonl", '{"n": 9007199254740993}\n{}\nnot json\n{"n": 1')
    assert files.values() == [2**53 + 1]
    append(tmp_path / "a.jsonl", "2}")
    assert files.values() == [12]
    append(tmp_path / "a.jsonl", '\n{"n": 3}\n')
    assert files.values() == [3]
    assert [origin for origin, _ in files.bad] == ["a.jsonl:2", "a.jsonl:3"]


def test_a_line_beyond_the_limit_is_named(tmp_path, log, monkeypatch):
    monkeypatch.setattr(folder_reader, "BATCH_BYTES", 2**20)
    append(tmp_path / "a.log", "x" * 2**20 + "\n")
    with pytest.raises(EmberlogError, match=r"a\.log has a line of more than 1 MiB"):
        log.values()
