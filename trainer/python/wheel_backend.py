"""maturin's build backend, which here also puts Gloo into the wheel if the system has it."""

import os
import subprocess
from collections.abc import Mapping
from typing import Any

import maturin
from maturin import (  # noqa: F401
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

Settings = Mapping[str, Any] | None

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def _wants_gloo() -> bool:
    if os.environ.get("OARLOCK_GLOO") == "0":
        return False
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-xc++", "-", "-lgloo", "-o", os.devnull]
    program = b"#include <gloo/transport/tcp/device.h>\nint main() {}"
    try:
        return subprocess.run(command, input=program, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return [*maturin.get_requires_for_build_wheel(config_settings), *(["patchelf"] if _wants_gloo() else [])]


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    # Systems have Gloo only as a shared library. The repair copies it, and those that it needs, into the wheel.
    # That needs a manylinux tag, which maturin chooses if `--compatibility` names none.
    gloo = ["--compatibility", "--features", "gloo", "--auditwheel", "repair"] if _wants_gloo() else []
    settings = {"build-args": [*gloo, *maturin.get_maturin_pep517_args(config_settings)]}
    return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))
