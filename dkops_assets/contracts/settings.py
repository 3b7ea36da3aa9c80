"""Finds a project's folder and resolves the chosen environment, from `dkops.yaml` or DKOps' `config.json`."""

import os
import re
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Settings:
    root: Path
    file: Path
    project: ProjectFile
    environment: Environment
    placeholders: Placeholders
    # Who loaded the project: a person's command on a terminal, any other command, or a program that imports us.
    caller: Literal["terminal", "script", "program"] = "program"

    @property
    def env(self) -> str:
        return self.placeholders.env

    @property
    def platform(self) -> Platform:
        return self.environment.platform

    @property
    def uses_catalog(self) -> bool:
        return self.platform.manages_tables or self.environment.use_catalog

    @property
    def home(self) -> Path:
        """What belongs to this machine: run history and the warm engine's address."""
        return self.root / ".dkops"

    def path(self, name: str) -> str:
        return self.placeholders.paths[name]

    def redact(self, text: str) -> str:
        return self.placeholders.secrets.redact(text)


def is_url(path: str) -> bool:
    return ":/" in path and bool(re.match(r"[a-z][a-z0-9+]+:/", path))


def resolve_path(path: str, base: Path | str) -> str:
    """An absolute local path, or a URL without its trailing slash."""
    if path.startswith("file:"):
        path = unquote(re.sub(r"^file:(//)?", "", path))
    if is_url(path):
        return path.rstrip("/")
    path = path.replace("\\", "/")
    return os.path.normpath(
        path if path.startswith("/") else os.path.join(base, os.path.expanduser(path))
    )


def is_project(folder: Path) -> bool:
    return any((folder / name).exists() for name in (*SETTINGS_FILES, *CONTRACT_FOLDERS))


def find_root(folder: str | Path | None) -> Path:
    candidates = [Path(folder)] if folder else [Path(), Path("contracts")]
    if found := next((candidate for candidate in candidates if is_project(candidate)), None):
        return found.resolve()
    wanted = candidates[0].resolve()
    nearby = [*wanted.parent.glob("*"), *wanted.glob("*")]
    hint = did_you_mean(
        str(wanted), [str(path) for path in nearby if os.access(path, os.X_OK) and is_project(path)]
    )
    raise ContractError(
        f"{wanted} is not a project: it has no dkops.yaml and no contracts.{hint}\n"
        "Name the project with --project, or start one with `dkops init`."
    )


def load_settings(loader: Loader, env: str | None) -> Settings:
    """Mistakes go to the loader, and defaults stand in, so that the contracts can still be checked."""
    root, env = loader.root, env or os.environ.get("DKOPS_ENV") or None
    file = next((root / name for name in SETTINGS_FILES if (root / name).is_file()), None)
    if (document := loader.read(file) if file else {}) is None:
        document, env = {}, None
    file = file or root / _PROJECT_FILES[0]
    if file.name == "config.json":
        document, env = _from_dkops(document, env)
    project = loader.validate(ProjectFile, document, file, fill=False)
    if project is None:
        project = _sound_part(document, file)
        if not project.environments:
            project, env = project.model_copy(update={"default_env": None}), None
    names = list(project.environments) or ["local"]
    name = env or project.default_env or (names[0] if len(names) == 1 else "local")
    if name not in names and (env or project.default_env):
        loader.report(file, f'there is no environment "{name}".{did_you_mean(name, names)}')
    elif name not in names:
        loader.report(file, f'default_env: choose one of {", ".join(names)} here, or with "--env".')
    written = project.environments.get(name, Environment())
    loader.placeholders = Placeholders(name, written.env_short or name[0], Secrets())
    _resolve_names(loader, loader.placeholders, written, file)
    _check_lake(loader, loader.placeholders, file)
    as_written = written.model_dump(exclude={"paths", "catalogs"})
    environment = (
        loader.validate(Environment, as_written, file, within=("environments", name))
        or Environment()
    )
    loader.placeholders.secrets.add_options(environment.storage_options | environment.spark.conf)
    loader.placeholders.secrets.add(environment.alerts.webhook or "")
    if environment.spark.master and environment.spark.remote:
        loader.report(file, f'environments.{name}.spark: set "master" or "remote", not both.')
    return Settings(root, file, project, environment, loader.placeholders)


def _sound_part(document: dict[str, Any], file: Path) -> ProjectFile:
    """The keys of a project file that have no mistakes. Those of the others are already reported."""
    quiet = Loader(file.parent)
    sound = {
        key: value
        for key, value in document.items()
        if quiet.validate(ProjectFile, {key: value}, file)
    }
    return quiet.validate(ProjectFile, sound, file) or ProjectFile()


def _resolve_names(
    loader: Loader, placeholders: Placeholders, written: Environment, file: Path
) -> None:
    def filled(section: str, key: str, text: str) -> str:
        try:
            return placeholders.fill(text)
        except ValueError as error:
            loader.report_all(
                file, [f"{section}.{key}: {error}"], within=("environments", placeholders.env)
            )
            return text

    placeholders.catalogs = {
        key: filled("catalogs", key, text) for key, text in written.catalogs.items()
    }
    defaults = {
        "landing": "landing",
        "lake": ".lake",
        "checkpoint": "{path.lake}/_checkpoints",
        "ops": "{path.lake}/_ops",
    }
    waiting = defaults | written.paths
    while waiting:  # a path may be built on another
        ready = (
            key
            for key, text in waiting.items()
            if not any(f"{{path.{other}}}" in text for other in waiting)
        )
        key = next(ready, next(iter(waiting)))
        placeholders.paths[key] = resolve_path(filled("paths", key, waiting.pop(key)), loader.root)


def _check_lake(loader: Loader, placeholders: Placeholders, file: Path) -> None:
    """`deltalake` cannot write under a bracket, and reads `%20` as a space."""
    for key in ("lake", "checkpoint", "ops"):
        if found := re.search(r"[\[\]]|%[0-9A-Fa-f]{2}", path := placeholders.paths[key]):
            remedy = f'Rename the folder, or set "paths.{key}" to another.'
            loader.report(
                file,
                f'Delta tables cannot be kept in {path}, as it has "{found[0]}" in it. {remedy}',
            )
            return


def _from_dkops(config: dict[str, Any], env: str | None) -> tuple[dict[str, Any], str | None]:
    target = env or os.environ.get("DATABRICKS_TARGET") or config.get("DATABRICKS_TARGET")
    lake = {"lake": config["SPARK_WAREHOUSE_DIR"]} if config.get("SPARK_WAREHOUSE_DIR") else {}
    listed = config.get("environments") or {"local": {}}
    if not isinstance(listed, dict):
        return {"environments": listed}, None
    is_databricks = (
        "DATABRICKS_RUNTIME_VERSION" in os.environ
        or config.get("EXECUTION_ENVIRONMENT") == "databricks"
    )
    environments = {}
    for identifier, entry in listed.items():
        if not isinstance(entry, dict):
            continue  # a note, such as "_doc"
        name, paths = str(entry.get("env") or identifier), entry.get("paths") or {}
        environments[name] = {
            "runtime": "databricks" if is_databricks else "spark",
            "env_short": entry.get("env_short"),
            "catalogs": entry.get("catalogs"),
            "paths": lake | paths if isinstance(paths, dict) else paths,
        }
        if target and str(target) in (identifier, entry.get("env_short")):
            target = name
    return {"environments": environments}, str(target) if target else None
