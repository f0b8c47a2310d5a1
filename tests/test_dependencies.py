"""The lower bounds in pyproject.toml are the versions that the tests run with."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROJECT_DIRECTORY = Path(__file__).parents[1]


def read_requirements():
    """Every third-party requirement of the build system, the package and its extras."""
    config = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8"))
    project = config["project"]
    groups = [config["build-system"]["requires"], project["dependencies"]]
    groups += project["optional-dependencies"].values()
    requirements = [Requirement(line) for group in groups for line in group]
    return [requirement for requirement in requirements if requirement.name != project["name"]]


def read_pinned_versions():
    lines = (PROJECT_DIRECTORY / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = (line.split("==") for line in lines if line and not line.startswith("#"))
    return {canonicalize_name(name): Version(version) for name, version in pins}


def test_lower_bounds_match_the_pinned_versions():
    pinned_versions, mismatches = read_pinned_versions(), []
    for requirement in read_requirements():
        if (version := pinned_versions.get(canonicalize_name(requirement.name))) is None:
            mismatches.append(f"{requirement}: not pinned in constraints.txt")
            continue
        expected = f">={version.major}.{version.minor}"
        if expected not in map(str, requirement.specifier) or version not in requirement.specifier:
            mismatches.append(f"{requirement}: expected {expected}")
    assert not mismatches
