"""Packs and unpacks the archives of earlier versions."""

import sys
import tarfile
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory


def archives_in(folder):
    """Returns each archive's path by the version that wrote it."""
    return {path.name.removesuffix(".tar.xz"): path for path in sorted(folder.glob("*.tar.xz"))}


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")


@contextmanager
def new_archive(folder, *names):
    """Yields a temporary folder, and then packs its entries `names` as this version's archive in `folder`."""

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    archive = folder / f"{version('emberlog')}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive} exists, and a released version's archive is kept as it is")
    with TemporaryDirectory(prefix="emberlog-") as root:
        yield Path(root)
        with tarfile.open(archive, "x:xz") as tar:
            for name in names:
                tar.add(Path(root, name), name, filter=anonymous)
