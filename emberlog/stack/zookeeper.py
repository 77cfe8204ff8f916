"""One ZooKeeper server on loopback, from the jars that PySpark ships. Production brings an ensemble of its own."""

import os
import socket
from pathlib import Path
from typing import Self

from emberlog_common.children import Child
from emberlog_common.files import make_directory
from emberlog_connectors.spark.launching import require_java, spark_home

_JVM = ("-Xms8m", "-Xmn4m", "-Xmx128m", "-Xss512k", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_SETTINGS = {
    "clientPortAddress": "127.0.0.1",
    "tickTime": "200",  # sessions expire on a tick
    "maxSessionTimeout": "600000",
    "maxClientCnxns": "0",
    "admin.enableServer": "false",
    "preAllocSize": "1024",  # KiB of transaction log at a time, in place of 64 MiB
    "autopurge.purgeInterval": "1",
}


class LocalZooKeeper:
    """Keeps its port and its data from one start to the next. Port 0 picks a free port."""

    child: Child

    def __init__(self, directory: Path, port: int = 0) -> None:
        self.directory = directory.absolute()
        self.port = port or _free_port()
        self.address = f"127.0.0.1:{self.port}"

    def start(self) -> None:
        require_java()
        make_directory(self.directory)
        settings = _SETTINGS | {"clientPort": str(self.port), "dataDir": _as_property(str(self.directory))}
        file = self.directory / "zoo.cfg"
        file.touch(0o600)
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        home = os.environ.get("JAVA_HOME")
        jars = spark_home(local=False) / "jars" / "*"
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        command = [f"{home}/bin/java" if home else "java", *_JVM, "-cp", str(jars), main, str(file)]
        self.child = Child("ZooKeeper", command, self.directory / "zookeeper.log")
        try:
            self.child.wait_until(self._serves)
        except BaseException:
            self.child.kill()
            raise

    def _serves(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=0.5) as connection:
                connection.sendall(b"srvr")
                return b"Mode: standalone" in connection.makefile("rb").read()
        except OSError:
            return False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.child.stop()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _as_property(text: str) -> str:
    """Java reads a properties file as Latin-1 with escapes."""
    units = memoryview(text.encode("utf-16", "surrogatepass")[2:]).cast("H")
    return "".join(chr(unit) if 32 < unit < 127 and unit != ord("\\") else f"\\u{unit:04x}" for unit in units)
