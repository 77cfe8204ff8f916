"""Finds the packages under the source roots and compiles every `*_kernel.py` with Cython."""

import os
import shlex
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

ROOTS = [".", "common", "broker_core", "schema_registry", "connectors", "pipelines", "jobs"]
FLAGS = ["-O2", "-g0", *shlex.split(os.environ.get("CFLAGS", ""))]  # the last -O wins

kernels = [
    Extension(".".join(source.relative_to(root).with_suffix("").parts), [str(source)], extra_compile_args=FLAGS)
    for root in ROOTS
    for source in sorted(Path(root).glob("emberlog*/**/*_kernel.py"))
]

setup(
    packages=[package for root in ROOTS for package in find_packages(root, include=["emberlog*"])],
    options={"build_ext": {"parallel": os.cpu_count()}},
    ext_modules=cythonize(
        kernels, build_dir="build/cython", include_path=ROOTS, compiler_directives={"language_level": 3}
    ),
)
