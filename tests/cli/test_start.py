"""What the command line loads before a command runs."""

import subprocess
import sys


def test_help_loads_no_client_and_no_server():
    script = "import atexit, sys, emberlog.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    loaded = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True).stdout
    heavy = {"confluent_kafka", "emberlog_broker", "emberlog_common.kafka", "httpx", "pyarrow", "pyspark", "ssl"}
    assert "Usage:" in loaded
    assert not heavy & set(loaded.split())
