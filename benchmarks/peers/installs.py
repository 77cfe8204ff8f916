"""The peers that need a Python environment of their own, each installed under build/ on first use.

python -m benchmarks.peers.installs fetches every peer ahead of a run.
"""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.peers.kafka import jars

ROOT = Path(__file__).parents[2]
_RELEASE = "f46da47"
RELEASE_FOLDER = ROOT / "build" / f"release-{_RELEASE}"
_QUIX = ("quixstreams==3.28.1", "confluent-kafka==2.12.2", "rocksdict==0.3.29", "fastavro==1.14.0")


def release() -> Path:
    """Returns a checkout of the release, which has set itself up."""
    export = ["git", "-C", ROOT, "archive", "--output", RELEASE_FOLDER / "source.tar", _RELEASE]
    set_up = ["make", "setup", f"PYTHON={sys._base_executable}"]
    return _installed(RELEASE_FOLDER.name, export, ["tar", "-xf", "source.tar"], set_up)


def quix_python() -> Path:
    install = ["bin/pip", "install", "--quiet", "--disable-pip-version-check", *_QUIX]
    return _installed(_QUIX[0].replace("==", "-"), [sys.executable, "-m", "venv", "."], install) / "bin/python"


def _installed(name: str, *commands: Sequence[object]) -> Path:
    folder = ROOT / "build" / name
    if not (folder / "installed").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for command in commands:
            subprocess.run(list(map(str, command)), cwd=folder, check=True)
        (folder / "installed").touch()
    return folder


if __name__ == "__main__":
    for profile in ("kafka", "mirror-maker", "spark-connector", "spark-avro", "spark-protobuf"):
        jars(profile)
    print(release(), quix_python(), sep="\n")
