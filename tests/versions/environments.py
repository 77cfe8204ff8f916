"""Installs Emberlog beside other versions of Python and of its dependencies. They all come from pyproject.toml."""

import shutil
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement

from tests.support.processes import ROOT, environment

UV = shutil.which("uv") or ROOT / ".tools/bin/uv"
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = DECLARED["project"]

_CLASSIFIER = "Programming Language :: Python :: "
PYTHONS = [each.removeprefix(_CLASSIFIER) for each in PROJECT["classifiers"] if each.startswith(_CLASSIFIER)]
NEEDED = [*PROJECT["dependencies"], *(each for extra in PROJECT["optional-dependencies"].values() for each in extra)]


def lowest(requirements):
    """Pins each to its bound. A resolver's own lowest choice would pass over a bound that can't be installed."""
    pins = []
    for each in map(Requirement, requirements):
        if each.name != PROJECT["name"]:
            bounds = [clause.version for clause in each.specifier if clause.operator in (">=", "==", "~=")]
            assert len(bounds) == 1, f"{each} needs one lower bound"
            pins.append(f"{each.name}=={bounds[0]}")
    return pins


def install(folder, python, at_lowest):
    """Returns the Python of a new environment with every extra, and with the tests' own tools at any version."""
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    assert conda, "other Pythons come from conda-forge: install micromamba, mamba or conda"
    from_forge = ["--override-channels", "--channel", "conda-forge", f"python={python}"]
    _call([conda, "create", "--yes", "--quiet", "--prefix", folder / "python", *from_forge], folder)
    _call([UV, "venv", "--python", folder / "python/bin/python", "env"], folder)
    _copy_source(folder / "source")
    for name, requirements in (("run.txt", NEEDED), ("build.txt", DECLARED["build-system"]["requires"])):
        (folder / name).write_text("\n".join(lowest(requirements) if at_lowest else []))
    tools = {Requirement(each).name for each in DECLARED["dependency-groups"]["dev"]} - {PROJECT["name"]}
    wanted = [f"./source[{','.join(PROJECT['optional-dependencies'])}]", *sorted(tools)]
    pins = ["--constraints", "run.txt", "--build-constraints", "build.txt"]
    _call([UV, "pip", "install", "--python", "env/bin/python", *pins, *wanted], folder)
    return folder / "env/bin/python"


def other_pyspark(folder, version):
    """Returns a folder for PYTHONPATH, as if a cluster supplied this Spark in place of the one that pip chose."""
    _call(
        [UV, "pip", "install", "--no-deps", "--python", sys.executable, "--target", "spark", f"pyspark=={version}"],
        folder,
    )
    return folder / "spark"


def _copy_source(target):
    """A build in the checkout would share its generated C with the developer's own."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def _call(command, folder):
    subprocess.run(command, cwd=folder, env=environment(CFLAGS="-O0"), check=True)
