"""Mistakes are named before Spark starts."""

import json

import pytest

from emberlog import EmberlogError
from emberlog_connectors.connect.connector import load
from emberlog_connectors.connect.disk import held
from tests.support.commands import Commands

FOLDER = 'type = "folder", path = ".", format = "jsonl", schema = "id string, tags array<string>"'
PARQUET = 'type = "parquet", path = "out"'
TABLE = 'type = "table", table = "t", url = '


@pytest.mark.parametrize(
    ("top", "source", "sink", "cause"),
    [
        ("nmae = 'x'", FOLDER, PARQUET, "c.toml: nmae is unknown; the nearest is name"),
        ("", f"{FOLDER}, delimeter = ';'", PARQUET, "source.delimeter is unknown; the nearest is source.delimiter"),
        ("", FOLDER, "type = 'parquet'", "sink.path is missing"),
        ("", FOLDER, "type = 'csv'", "sink.type must be parquet or table or search or topic"),
        ("oops", FOLDER, PARQUET, "line 1"),
        ("name = '../up'", FOLDER, PARQUET, "a name is 1 to 100 letters"),
        ("poll_seconds = nan", FOLDER, PARQUET, "poll_seconds must be"),
        ("checkpoint = 's3://b/c'", FOLDER, PARQUET, "is a URL, so set dead_letters"),
        ("", f"{FOLDER}, max_rows = 'many'", PARQUET, "source.max_rows: Expected `int`"),
        ("", f"{FOLDER}, max_rows = 0", PARQUET, "max_rows must be at least 1"),
        ("", f"{FOLDER}, pattern = '*.csv'", PARQUET, "glob chooses the files"),
        ("", FOLDER.replace('"."', '"nowhere"'), PARQUET, "nowhere is not a folder"),
        ("", FOLDER.replace("id string", "id text"), PARQUET, "'text' where a type should be"),
        ("", FOLDER.replace("id string", "_key string"), PARQUET, "has a column _key"),
        ("", "type = 'folder', path = '.', format = 'csv'", PARQUET, "needs a schema"),
        ("", "type = 'folder', path = '.', format = 'log', pattern = '('", PARQUET, "the pattern can't be used"),
        ("", f"{TABLE}'sqlite:///no.db', incrementing = 'id'", PARQUET, "there is no database"),
        ("", f"{TABLE}'sqlite:///no.db'", PARQUET, "an incrementing or a timestamp column"),
        ("", FOLDER, f"{TABLE}'sqlite:///a.db', key = 'ID'", "key names 'ID', and the columns are id, tags"),
        ("", FOLDER, f"{TABLE}'sqlite:///a.db', key = 'tags'", "must be a plain value"),
        ("", FOLDER, f"{TABLE}'u:hunter2@host'", "url must be like"),
        ("", FOLDER, f"{TABLE}'postgresql://u:x@hunter2@127.0.0.1/d'", "url must be like"),
        ("", FOLDER, f"{TABLE}{{ env = 'UNSET_URL' }}", "sink.url is to come from the variable UNSET_URL"),
        ("", FOLDER, "type = 'search', index = 'i.db', time = 'id'", "id is no timestamp column"),
        ("", FOLDER, "type = 'search', index = 'i.db', fields = ['sku']", "fields names 'sku'"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, top, source, sink, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("emberlog.Connector._stream", None)
    (tmp_path / "c.toml").write_text(f"{top}\nsource = {{ {source} }}\nsink = {{ {sink} }}")
    with pytest.raises(EmberlogError) as mistake:
        load(tmp_path / "c.toml").run()
    assert cause in str(mistake.value)
    assert "hunter2" not in str(mistake.value)


def test_the_command_names_a_missing_file(tmp_path):
    assert Commands("").failure("connect", tmp_path / "no.toml").endswith("no.toml: No such file or directory")


def test_a_checkpoint_serves_one_connector_and_one_source(tmp_path):
    def refusal(source):
        with pytest.raises(EmberlogError) as refused, held(tmp_path, source):
            pass
        return str(refused.value)

    with held(tmp_path, "a") as id:
        assert "another connector is running" in refusal("a")
        (tmp_path / "spark" / "offsets").mkdir(parents=True)
        (tmp_path / "spark" / "offsets" / "0").touch()
    with held(tmp_path, "a") as again:
        assert again == id
    assert "is the checkpoint of a, not of b" in refusal("b")
    (tmp_path / "connector.json").write_text(json.dumps({"version": 2}))
    assert "has format 2" in refusal("a")
