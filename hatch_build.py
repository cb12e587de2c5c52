"""Compiles the C part of `haltline run` into the wheel. Zig's package is the compiler, so the machine needs none.

The library lies beside the packages, and not in one, so that an editable install has it too.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SOURCE, _LIBRARY = "pipeline/haltline/sensor/run/native/shortcuts.c", "haltline_native.so"
_MACHINES = {"linux-x86_64": "x86_64", "linux-aarch64": "aarch64"}
_LIBC = "musl" if "musl" in str(sysconfig.get_config_var("HOST_GNU_TYPE")) else "gnu.2.28"
_FLAGS = [
    *("-std=gnu17", "-O2", "-shared", "-fPIC", "-s", "-Wall", "-Wextra", "-Wshadow", "-Werror"),
    # A fault stops the runner, and with it the command, instead of corrupting its memory.
    *("-fsanitize=undefined", "-fsanitize-trap=undefined", "-fstack-protector-strong", "-D_FORTIFY_SOURCE=2"),
]


class NativeLibrary(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory(prefix="haltline-build-")
        if not (machine := _MACHINES.get(os.environ.get("HALTLINE_BUILD_PLATFORM") or sysconfig.get_platform())):
            return  # `haltline run` does not work here, and the rest is Python
        built = str(Path(self._scratch.name, _LIBRARY))
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-{_LIBC}"]
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), self._scratch.name)
        subprocess.run([*compiler, *_FLAGS, _SOURCE, "-o", built], cwd=self.root, env=os.environ | caches, check=True)
        build_data["force_include"][built] = _LIBRARY
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{machine}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
