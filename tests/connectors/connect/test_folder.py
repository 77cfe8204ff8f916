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
    assert [origin for origin, _ in files.bad] == ["a.csv:6", "a.csv:7"]
    assert files.reader.warnings() == [
        "'b.csv' is not read, because its header has no column price: line 1 has 'id', 'cost', with the delimiter ';'",
        "'c.csv' is not read, because its lines end in CR alone, as on an old Mac: save it as CSV in UTF-8",
    ]


CLEAN = "order_id,name,total\na,Zoë,1.50\nb,René,2\nc,,3.25\n"


def saved(folder, data, **settings):
    (folder / "a.csv").write_bytes(data.encode() if isinstance(data, str) else data)
    age(folder / "a.csv")
    schema = settings.pop("schema", "order_id string, name string, total decimal(9,2)")
    return Following(FolderSource(folder, format="csv", schema=schema, **settings))


@pytest.mark.parametrize("most", [1, 100])
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("order_id,name", "Order ID,NAME"),
        "\n,,\n" + CLEAN.replace("\n", '\n,,\n"","",""\n \n'),
        '"Orders of May, 5" nails\nname,Ann\n\n' + CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=:\n" + CLEAN.replace(",", ":"),
        CLEAN.replace(",", ", ").replace("René", '"René"'),
        CLEAN.replace("\nc", "\n\ufefforder_id,name,total\nc"),
        CLEAN.replace("order_id", '"order\nid"'),
    ],
)
def test_csv_as_people_save_it(tmp_path, text, most):
    files = saved(tmp_path, text, max_rows=most)
    rows = [tuple(row.values()) for _ in range(20 if most == 1 else 1) for row in files.batch()]
    assert rows == [("a", "Zoë", Decimal("1.5")), ("b", "René", 2), ("c", None, Decimal("3.25"))]
    assert files.bad == files.reader.warnings() == []


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (CLEAN.replace(",", ";"), {"delimiter": ","}, "no column order_id: line 1 has 'order_id;name;total', with the"),
        ("May\n" + CLEAN.replace("total", "sum"), {}, "no column total: line 2 has 'order_id', 'name', 'sum'"),
        (CLEAN.replace("name", "name,name"), {}, "more than one column name"),
        (CLEAN + "Name,Order ID,total\nAnn,d,1\n", {}, "a second header, 'Name,Order ID,total', in another order"),
        (CLEAN.encode("utf-16"), {}, "it is in UTF-16"),
        (CLEAN.encode("cp1252"), {}, "it is not in UTF-8"),
        (CLEAN.replace("\n", " €\n").replace("total €", "total"), {}, "all bad, as 'a,Zoë,1.50 €' is: field total"),
        (CLEAN.replace(",", ";"), {"header": False}, "it has 1 cells, and the schema has 3"),
        ("\n" * 101 + CLEAN, {}, "its first lines are blank"),
        pytest.param(CLEAN.replace("\n", " ") * 9000, {}, "too long for a header", id="one long line"),
    ],
)
def test_a_file_that_can_t_be_read_is_named_once_and_read_when_it_is_mended(tmp_path, data, settings, cause):
    files = saved(tmp_path, data, **settings)
    assert files.values() == files.bad == []
    (told,) = files.reader.news()
    assert (cause in told, files.reader.news()) == (True, [])
    saved(tmp_path, CLEAN + "\n")
    assert files.values() == ["a", "b", "c"]


def test_once_does_not_fail_over_a_file_that_was_read_with_an_earlier_schema(tmp_path):
    files = saved(tmp_path, CLEAN)
    assert files.values() == ["a", "b", "c"]
    files.source = FolderSource(tmp_path, format="csv", schema="order_id string, added int")
    files.restart()
    files.reader.warnings()
    files.reader.stop_at_present_end()
    assert files.values() == files.bad == []


def test_names_that_differ_only_in_punctuation_are_told_apart(tmp_path):
    assert saved(tmp_path, "ab,a_b\n1,2\n", schema="a_b int, ab int").batch() == [{"a_b": 2, "ab": 1}]
    assert "no column a_b" in saved(tmp_path, "ab\n1\n", schema="a_b int, ab int").reader.news()[0]


def test_a_comma_that_may_mark_thousands_is_not_guessed_at(tmp_path):
    files = saved(tmp_path, "n;x\n1,5;\n1,234;\n", schema="n double")
    assert (files.values(), [origin for origin, _ in files.bad]) == ([1.5], ["a.csv:3"])


@pytest.mark.parametrize(
    ("other", "values", "bad"), [("2,5", [0.125, 2.5], ["a.csv:2"]), ("2.5", [1.2, 0.125, 2.5], [])]
)
def test_a_point_that_may_mark_thousands_is_not_guessed_at_beside_decimal_commas(tmp_path, other, values, bad):
    files = saved(tmp_path, f"n;x\n1.200;\n0.125;\n{other};\n", schema="n double")
    assert (files.values(), [origin for origin, _ in files.bad]) == (values, bad)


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


def test_a_row_of_totals_is_not_taken_for_data(tmp_path):
    files = saved(tmp_path, CLEAN + "Total,Oil,1\nTotal,,7.75\n")
    assert (files.values(), files.bad) == (["a", "b", "c", "Total"], [("a.csv:6", "it is a row of totals")])
