"""Gives the root wheel, which contains every package, the dependencies and entry points that the packages declare."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class PackagesMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        files = sorted(Path(self.root).glob("packages/*/pyproject.toml"))
        projects = [tomllib.loads(file.read_text(encoding="utf-8"))["project"] for file in files]
        ours = {project["name"] for project in projects}

        def foreign(requirements: list[str]) -> list[str]:
            """Leave out our own packages, which pip would look for on an index."""
            return [each for each in requirements if re.split(r"[^\w.-]", each)[0] not in ours]

        metadata.update({"dependencies": [], "optional-dependencies": {}, "scripts": {}, "entry-points": {}})
        for project in projects:
            metadata["dependencies"] += foreign(project.get("dependencies", []))
            metadata["scripts"] |= project.get("scripts", {})
            for extra, requirements in project.get("optional-dependencies", {}).items():
                metadata["optional-dependencies"].setdefault(extra, []).extend(foreign(requirements))
            for group, entries in project.get("entry-points", {}).items():
                metadata["entry-points"].setdefault(group, {}).update(entries)
