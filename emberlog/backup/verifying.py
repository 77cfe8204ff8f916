"""Checks a backup's files against its manifest."""

from collections.abc import Callable
from pathlib import Path

from emberlog.backup.files import BackupError, read_file, read_manifest, reporting_os_errors
from emberlog_broker.verifying import Finding


def is_backup(folder: Path) -> bool:
    return (folder / "manifest.json").exists() or ((folder / "logs").is_dir() and not (folder / "metadata").exists())


def verify(folder: Path, report: Callable[[int, int], object]) -> list[Finding]:
    """`report` is told how many bytes are read, and of how many."""
    try:
        with reporting_os_errors("read the manifest"):
            files = read_manifest(folder).files
    except BackupError as error:
        return [Finding(str(error), str(folder))]
    findings, done, total = [], 0, sum(file.size for file in files.values())
    for name, digest in files.items():
        try:
            with reporting_os_errors("read a file of the backup"):
                for chunk in read_file(folder / name, digest):
                    report(done := done + len(chunk), total)
        except BackupError as error:
            findings.append(Finding(f"{error}. Restore it from a copy, or take a new backup", str(folder / name)))
    return findings
