"""Finds a project's folder, and loads its project file for one environment.

The project file is `dkops.yaml`, or the `config.json` of DKOps, the library whose contracts we
also read. `graph/project.py` calls `find_root` and `load_settings` before it reads any contract.
"""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.project import Environment, ProjectFile
from dkops_assets.contracts.placeholders import Placeholders, Secrets
from dkops_assets.contracts.platforms import Platform
from dkops_assets.errors import ContractError, did_you_mean

_PROJECT_FILES = ("dkops.yaml", "dkops.yml", "dkops.json")
_DKOPS_FILES = ("config.json", "config/config.json")
SETTINGS_FILES = (*_PROJECT_FILES, *_DKOPS_FILES)
CONTRACT_FOLDERS = ("tables", "ingestion", "flows", "consumers")
_DEFAULT_PATHS = {
    "landing": "landing",
    "lake": ".lake",
    "checkpoint": "{path.lake}/_checkpoints",
    "ops": "{path.lake}/_ops",
}


@dataclass(frozen=True)
class Settings:
    """A project's settings in the chosen environment.

    Attributes:
        root: The project's folder.
        file: The project file, which need not exist.
        project: That file's content, with all environments, and no placeholder filled.
        environment: The chosen environment, with placeholders filled. Its paths and catalogs are
            in `placeholders` instead.
        placeholders: The values that contracts can refer to.
        caller: Who loaded the project: a person's command on a terminal, any other command, or a
            program that imports this package.
        is_scratch: The tables that a run writes are a rehearsal's copies, on which no other
            environment can have a claim.
    """

    root: Path
    file: Path
    project: ProjectFile
    environment: Environment
    placeholders: Placeholders
    caller: Literal["terminal", "script", "program"] = "program"
    is_scratch: bool = False

    @property
    def env(self) -> str:
        """The name of the chosen environment."""
        return self.placeholders.env

    @property
    def platform(self) -> Platform:
        """The traits of the place where Spark runs: open-source Spark or Databricks."""
        return self.environment.platform

    @property
    def uses_catalog(self) -> bool:
        """Whether tables are created and addressed by name in a catalog, and not by path."""
        return self.platform.manages_tables or self.environment.use_catalog

    @property
    def home(self) -> Path:
        """The folder for files that belong to this machine, and not to the lake.

        It holds the run history, and the address of the Spark that is kept running between
        commands.
        """
        return self.root / ".dkops"

    def path(self, name: str) -> str:
        """Return the value of `{path.NAME}`, such as `lake`, as an absolute path or a URL."""
        return self.placeholders.paths[name]

    def with_paths(self, **paths: str) -> "Settings":
        """Return these settings with other values for some paths, such as `checkpoint`."""
        placeholders = replace(self.placeholders, paths=self.placeholders.paths | paths)
        return replace(self, placeholders=placeholders)

    def redact(self, text: str) -> str:
        """Return the text with the project's secrets hidden, so that it can be shown."""
        return self.placeholders.secrets.redact(text)


def is_url(path: str) -> bool:
    """Tell whether a path has a scheme, such as `s3://`. A Windows drive letter is none."""
    return bool(re.match(r"[a-z][a-z0-9+]+:/", path))


def resolve_path(path: str, base: Path | str) -> str:
    """Return a written path as an absolute local path, or as a URL without its trailing slash.

    Args:
        path: A path or URL. A `file:` URL becomes a local path, and `~` the home folder.
        base: The folder at which a relative path starts.
    """
    if path.startswith("file:"):
        path = unquote(re.sub(r"^file:(//)?", "", path))
    if is_url(path):
        return path.rstrip("/")
    path = path.replace("\\", "/")
    if not path.startswith("/"):
        path = os.path.join(base, os.path.expanduser(path))
    return os.path.normpath(path)


def is_project(folder: Path) -> bool:
    """Tell whether a folder has a project file or a folder of contracts."""
    return any((folder / name).exists() for name in (*SETTINGS_FILES, *CONTRACT_FOLDERS))


def find_root(folder: str | Path | None) -> Path:
    """Return the absolute path of the project's folder.

    Args:
        folder: The folder that the user named. None tries the current folder, then `contracts/`.

    Raises:
        ContractError: No project is there. The message suggests one nearby.
    """
    candidates = [Path(), Path("contracts")]
    if folder:
        candidates = [Path(folder)]
    for candidate in candidates:
        if is_project(candidate):
            return candidate.resolve()
    wanted = candidates[0].resolve()
    nearby = [*wanted.parent.glob("*"), *wanted.glob("*")]
    projects = [str(path) for path in nearby if os.access(path, os.X_OK) and is_project(path)]
    hint = did_you_mean(str(wanted), projects)
    raise ContractError(
        f"{wanted} is not a project: it has no dkops.yaml and no contracts.{hint}\n"
        "Name the project with --project, or start one with `dkops init`."
    )


def load_settings(loader: Loader, env: str | None) -> Settings:
    """Load the project file, and give the loader the placeholders of the chosen environment.

    Mistakes are reported to the loader, and defaults stand in for what is wrong, so that the
    contracts can still be checked.

    Args:
        loader: The loader of the project's folder.
        env: The environment's name. None takes DKOPS_ENV, or else the project's default.
    """
    file = _find_project_file(loader.root)
    requested_env = env or os.environ.get("DKOPS_ENV") or None
    project, requested_env = _load_project_file(loader, file, requested_env)
    name = _choose_environment(loader, file, project, requested_env)
    as_written = project.environments.get(name, Environment())

    placeholders = Placeholders(name, as_written.env_short or name[0], Secrets())
    loader.placeholders = placeholders
    _resolve_catalogs_and_paths(loader, placeholders, as_written, file)
    _check_lake_paths(loader, placeholders, file)

    # The other keys are validated again, now that their placeholders can be filled.
    other_keys = as_written.model_dump(exclude={"paths", "catalogs"})
    filled = loader.validate(Environment, other_keys, file, within=("environments", name))
    # If a secret is not set, the keys that decide where tables are must still hold: another
    # environment, which lacks that secret, may be loading this one to find its tables.
    environment = filled or Environment(
        runtime=as_written.runtime, use_catalog=as_written.use_catalog, defer_to=as_written.defer_to
    )
    placeholders.secrets.add_options(environment.storage_options | environment.spark.conf)
    placeholders.secrets.add(environment.alerts.webhook or "")
    if environment.spark.master and environment.spark.remote:
        loader.report(file, f'environments.{name}.spark: set "master" or "remote", not both.')
    return Settings(loader.root, file, project, environment, placeholders)


def _find_project_file(root: Path) -> Path:
    """Return the project file in a folder, or the path that `dkops.yaml` would have."""
    for name in SETTINGS_FILES:
        if (root / name).is_file():
            return root / name
    return root / _PROJECT_FILES[0]


def _load_project_file(
    loader: Loader, file: Path, requested_env: str | None
) -> tuple[ProjectFile, str | None]:
    """Return the valid part of the project file, and the name of the environment to look for.

    The name is `requested_env`, or what that stands for in DKOps' `config.json`. It is None if a
    mistake in the file hides the environments: "there is no such environment" would then be a
    second, misleading error.
    """
    document = loader.read(file) if file.is_file() else {}
    if document is None:
        document = {}
        requested_env = None
    if file.name == "config.json":
        document, requested_env = _convert_dkops_config(document, requested_env)
    project = loader.validate(ProjectFile, document, file, fill=False)
    if project is not None:
        return project, requested_env
    project = _load_valid_keys(document, file)
    if project.environments:
        return project, requested_env
    return project.model_copy(update={"default_env": None}), None


def _load_valid_keys(document: dict[str, Any], file: Path) -> ProjectFile:
    """Return a project file without its top-level keys that have mistakes, and report nothing."""
    quiet_loader = Loader(file.parent)
    valid_keys = {
        key: value
        for key, value in document.items()
        if quiet_loader.validate(ProjectFile, {key: value}, file)
    }
    return quiet_loader.validate(ProjectFile, valid_keys, file) or ProjectFile()


def _choose_environment(
    loader: Loader, file: Path, project: ProjectFile, requested_env: str | None
) -> str:
    """Return the name of the environment to use, and report it if the project lacks that one."""
    names = list(project.environments) or ["local"]
    name = requested_env or project.default_env
    if name:
        if name not in names:
            loader.report(file, f'there is no environment "{name}".{did_you_mean(name, names)}')
        return name
    if len(names) == 1:
        return names[0]
    if "local" not in names:
        loader.report(file, f'default_env: choose one of {", ".join(names)} here, or with "--env".')
    return "local"


def _resolve_catalogs_and_paths(
    loader: Loader, placeholders: Placeholders, environment: Environment, file: Path
) -> None:
    """Store an environment's catalogs and paths in `placeholders`, for contracts to refer to.

    These values may hold placeholders themselves, as `{path.lake}/_ops` does. So each path is
    filled after the paths that it refers to, and is then made absolute.
    """

    def fill_or_report(field: str, text: str) -> str:
        """Return the text with placeholders filled, or report the one that has no value."""
        try:
            return placeholders.fill(text)
        except ValueError as error:
            within = ("environments", placeholders.env)
            loader.report_all(file, [f"{field}: {error}"], within=within)
            return text

    placeholders.catalogs = {
        key: fill_or_report(f"catalogs.{key}", text) for key, text in environment.catalogs.items()
    }
    unresolved = _DEFAULT_PATHS | environment.paths
    while unresolved:
        key = _choose_next_path(unresolved)
        path = fill_or_report(f"paths.{key}", unresolved.pop(key))
        placeholders.paths[key] = resolve_path(path, loader.root)


def _choose_next_path(unresolved: dict[str, str]) -> str:
    """Return the name of a path that is built on no unresolved path.

    If the paths refer to each other in a circle, return the first, which then fails to be filled.
    """
    for key, text in unresolved.items():
        if not any(f"{{path.{other}}}" in text for other in unresolved):
            return key
    return next(iter(unresolved))


def _check_lake_paths(loader: Loader, placeholders: Placeholders, file: Path) -> None:
    """Report the first of the lake's folders whose path cannot hold Delta tables.

    `deltalake` cannot write under a bracket, and reads `%20` as a space.
    """
    for key in ("lake", "checkpoint", "ops"):
        path = placeholders.paths[key]
        unusable = re.search(r"[\[\]]|%[0-9A-Fa-f]{2}", path)
        if unusable:
            message = (
                f'Delta tables cannot be kept in {path}, as it has "{unusable[0]}" in it. '
                f'Rename the folder, or set "paths.{key}" to another.'
            )
            loader.report(file, message)
            return


def _convert_dkops_config(
    config: dict[str, Any], env: str | None
) -> tuple[dict[str, Any], str | None]:
    """Return DKOps' `config.json` as a project file, and our name of the requested environment.

    DKOps also selects an environment by its key in the file, or by its `env_short`.
    """
    target = env or os.environ.get("DATABRICKS_TARGET") or config.get("DATABRICKS_TARGET")
    entries = config.get("environments") or {"local": {}}
    if not isinstance(entries, dict):
        return {"environments": entries}, None  # validation reports it
    environments = {}
    for identifier, entry in entries.items():
        if not isinstance(entry, dict):
            continue  # a note, such as "_doc"
        name = str(entry.get("env") or identifier)
        environments[name] = _convert_dkops_environment(config, entry)
        if target and str(target) in (identifier, entry.get("env_short")):
            target = name
    requested_env = str(target) if target else None
    return {"environments": environments}, requested_env


def _convert_dkops_environment(config: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """Return one entry of the `environments` in DKOps' `config.json` under our keys."""
    is_databricks = (
        "DATABRICKS_RUNTIME_VERSION" in os.environ
        or config.get("EXECUTION_ENVIRONMENT") == "databricks"
    )
    paths = entry.get("paths") or {}
    if config.get("SPARK_WAREHOUSE_DIR") and isinstance(paths, dict):
        paths = {"lake": config["SPARK_WAREHOUSE_DIR"]} | paths
    return {
        "runtime": "databricks" if is_databricks else "spark",
        "env_short": entry.get("env_short"),
        "catalogs": entry.get("catalogs"),
        "paths": paths,
    }
