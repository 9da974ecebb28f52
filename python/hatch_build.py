"""Puts the commands into the wheel. GOOS and GOARCH say which machine it is for, as they do to Go."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilderConfig

PLATFORMS = {
    "linux/amd64": "manylinux_2_17_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}


class Commands(BuildHookInterface[WheelBuilderConfig]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        repository = Path(self.root).parent
        system, machine = subprocess.check_output(["go", "env", "GOOS", "GOARCH"], cwd=repository, text=True).split()
        if f"{system}/{machine}" not in PLATFORMS:
            raise RuntimeError(f"the Python client runs on {', '.join(PLATFORMS)}, and not on {system}/{machine}")
        names = ["submit", "worker"] if system == "linux" else ["submit"]
        self.scratch = TemporaryDirectory()
        # scripts/dist has built them already, for its archives.
        folder = os.environ.get("CLFLEET_COMMANDS")
        if folder is None:
            folder = self.scratch.name
            build = ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", folder, *(f"./cmd/{name}" for name in names)]
            subprocess.run(build, cwd=repository, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
        build_data["shared_scripts"] = {os.path.join(folder, name): name for name in names}
        build_data["extra_metadata"] = {str(repository / "LICENSE"): "LICENSE"}
        build_data["tag"] = "py3-none-" + PLATFORMS[f"{system}/{machine}"]
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
