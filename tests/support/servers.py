"""Real outside servers on loopback. None should run as root, so root runs them as nobody."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

from tests.support.waiting import free_port, wait_for

INSTALLED = Path(__file__).parents[2] / ".tools" / "servers"
POSTGRES_PASSWORD = "s3cret-Pa55word"
MYSQL_PASSWORD = "s3cret-My-Pa55word"

_MISSING = "{} is not installed: run scripts/install-test-servers"


class S3(NamedTuple):
    port: int
    bucket: str = "emberlog"
    key: str = "emberlog-key"
    secret: str = "s3cret-S3-key"

    def variables(self, port=None):
        """What AWS's clients read from the environment. `port` is a proxy's."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


class OpenSearch(NamedTuple):
    url: str
    data: Path


@contextmanager
def opensearch():
    if not (INSTALLED / "libexec" / "opensearch").is_dir():
        pytest.fail(_MISSING.format("OpenSearch"), pytrace=False)
    with _folder() as folder:
        installed, home, port = _readable(folder), folder / "home", free_port()
        whole = installed / "libexec" / "opensearch"
        for name in ("modules", "plugins", "config", "logs"):
            (home / name).mkdir(parents=True)
        for name in ("bin", "lib", "agent", "modules/transport-netty4"):  # the other modules only slow the start
            shutil.copytree(whole / name, home / name, copy_function=_link)
        shutil.copy(whole / "config" / "log4j2.properties", home / "config")
        options = ["-Xms256m", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        needed = (whole / "config" / "jvm.options").read_text().splitlines()
        options += [line for line in needed if not line.startswith("#") and ("agent" in line or "--add-" in line)]
        (home / "config" / "jvm.options").write_text("\n".join(options))
        (home / "config" / "opensearch.yml").write_text(
            f"discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: {free_port()}\n"
            "cluster.routing.allocation.disk.threshold_enabled: false\n"
        )
        _give_away(folder, home, home / "config", home / "logs")
        url, java = f"http://127.0.0.1:{port}", {"OPENSEARCH_JAVA_HOME": str(installed / "lib" / "jvm")}

        def is_up():
            with suppress(httpx.HTTPError):
                return httpx.get(f"{url}/_cluster/health", trust_env=False).is_success

        with _running([home / "bin" / "opensearch"], folder, is_up, signal.SIGKILL, java):
            yield OpenSearch(url, home / "data")


@contextmanager
def mysql():
    """Gives SQLAlchemy's URL, with a password."""
    if not (INSTALLED / "bin" / "mysqld").exists():
        pytest.fail(_MISSING.format("MySQL"), pytrace=False)
    with _folder() as folder:
        installed, port = _readable(folder), free_port()
        (folder / "first.sql").write_text(
            f"CREATE USER shop IDENTIFIED BY '{MYSQL_PASSWORD}';\nGRANT ALL ON *.* TO shop;\nCREATE DATABASE shop;\n"
        )
        _give_away(folder, folder / "first.sql")
        program = [installed / "bin" / "mysqld", "--no-defaults", f"--basedir={installed}", f"--datadir={folder}/data"]
        program += ["--skip-log-bin", "--performance-schema=OFF", "--innodb-redo-log-capacity=8M"]
        program += ["--innodb-flush-method=nosync", "--innodb-doublewrite=OFF", "--innodb-use-native-aio=OFF"]
        subprocess.run([*program, "--initialize-insecure"], cwd=folder, check=True, capture_output=True, **_user())
        serve = [*program, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--mysqlx=OFF"]
        serve += [f"--init-file={folder}/first.sql"]
        serve += ["--default-time-zone=+05:45", "--sql-mode=", "--character-set-server=latin1"]  # none may matter
        with _running(serve, folder, lambda: "ready for conn" in (folder / "output").read_text(), signal.SIGKILL, {}):
            yield f"mysql+pymysql://shop:{MYSQL_PASSWORD}@127.0.0.1:{port}/shop"


@contextmanager
def postgres(wal_level="logical"):
    """Gives SQLAlchemy's URL, with a password."""
    with _folder() as folder:
        programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not programs and not (INSTALLED / "bin" / "initdb").exists():
            pytest.fail(_MISSING.format("PostgreSQL"), pytrace=False)
        programs, port = programs.parent if programs else _readable(folder) / "bin", free_port()
        (folder / "password").write_text(POSTGRES_PASSWORD)
        _give_away(folder, folder / "password")
        create = [programs / "initdb", "-D", "data", "-U", "shop", "-A", "scram-sha-256", "--pwfile", "password"]
        create += ["--no-sync", "--no-locale", "-E", "UTF8"]
        subprocess.run(create, cwd=folder, check=True, stdout=subprocess.DEVNULL, **_user())
        serve = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        serve += ["-c", "timezone=Asia/Kathmandu"]  # nothing may depend on it
        serve += ["-c", f"wal_level={wal_level}", "-c", "max_replication_slots=100"]
        with _running(serve, folder, lambda: "ready to accept" in (folder / "output").read_text(), signal.SIGQUIT, {}):
            yield f"postgresql+psycopg://shop:{POSTGRES_PASSWORD}@127.0.0.1:{port}/postgres"


@contextmanager
def seaweedfs():
    """An S3 server with one empty bucket."""
    if not (INSTALLED / "bin" / "weed").exists():
        pytest.fail(_MISSING.format("SeaweedFS"), pytrace=False)
    with _folder() as folder:
        s3 = S3(free_port())
        identity = {"name": "tests", "credentials": [{"accessKey": s3.key, "secretKey": s3.secret}]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
        _give_away(folder)
        ports = {
            f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        }
        ports |= {"s3.port": s3.port, "s3.port.iceberg": 0}
        serve = [_readable(folder) / "bin" / "weed", "server", "-s3", "-s3.config=s3.json", "-ip=127.0.0.1", "-dir=."]
        serve += ["-master.volumeSizeLimitMB=1000", "-volume.max=0", "-filer.localSocket=f", "-s3.localSocket=s"]
        serve += [f"-{name}={port}" for name, port in ports.items()]
        login = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{s3.key}:{s3.secret}"]

        def is_up():
            """An upload makes the bucket, and succeeds only when every part of the server is ready."""
            url = f"http://127.0.0.1:{s3.port}/{s3.bucket}/probe"
            curl = ["curl", "-sf", "--noproxy", "*", *login, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", url, "-X"]
            steps = (["PUT", "-d", "probe"], ["DELETE"])
            return not any(subprocess.run(curl + step, stdout=subprocess.DEVNULL).returncode for step in steps)

        with _running(serve, folder, is_up, signal.SIGKILL, {}):
            yield s3


@contextmanager
def _running(command, folder, is_up, stop, variables):
    with (folder / "output").open("w") as output:
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "TMPDIR": str(folder), **variables}
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **_user()
        )
    try:
        wait_for(lambda: process.poll() is not None or is_up(), timeout=240)
        assert process.poll() is None, (folder / "output").read_text()
        yield
    finally:
        process.send_signal(stop)
        process.wait()


@contextmanager
def _folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="emberlog-server-", ignore_cleanup_errors=True) as name:
        yield Path(name)


def _readable(folder):
    """The project may lie in root's home, which nobody can't enter."""
    if not _user() or all(parent.stat().st_mode & 0o001 for parent in INSTALLED.parents):
        return INSTALLED
    return shutil.copytree(INSTALLED, folder / "servers", symlinks=True, copy_function=_link)


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _user():
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}


def _give_away(*paths):
    if user := _user():
        for path in paths:
            os.chown(path, user["user"], user["group"])
