"""Has cargo build the library and the command, and adds both to the wheel."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build(root: str) -> dict[str, str]:
    """The path of each file that cargo made, by its name."""
    if not shutil.which("cargo"):
        sys.exit("Ferry is built with cargo, which is not on PATH: install Rust")
    command = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--message-format=json-render-diagnostics",
    ]
    done = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit("cargo could not build Ferry; its messages are above")
    messages = map(json.loads, done.stdout.splitlines())
    return {Path(path).name: path for message in messages for path in message.get("filenames", [])}


def machine() -> str:
    """The architecture that cargo builds for."""
    return os.environ.get("CARGO_BUILD_TARGET", "").partition("-")[0] or platform.machine()


class CargoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            sys.exit(f"Ferry builds for Linux only, and this is {sys.platform}")
        if version == "editable":
            sys.exit(
                "Ferry cannot be installed as editable, since its library is compiled: drop -e"
            )
        built = build(self.root)
        build_data["force_include"][built["libggml_ferry.so"]] = "ggml_ferry/libggml_ferry.so"
        build_data["shared_scripts"][built["ferry"]] = "ferry"
        build_data["pure_python"] = False
        # The library uses nothing of Python's. Only scripts/build-wheel earns a manylinux tag.
        build_data["tag"] = f"py3-none-linux_{machine()}"
