"""Calls a flow's Python function."""

from __future__ import annotations

import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from dkops_assets.engine.failures import is_engine_failure
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.governance.privacy import FlowCodeError
from dkops_assets.graph.flows.kinds import PythonFlow
from dkops_assets.graph.flows.user_modules import is_users_module
from dkops_assets.graph.model import Entity, Key

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@contextmanager
def call_flow(
    spark: SparkSession,
    entity: Entity,
    flow: PythonFlow,
    frames: dict[Key, DataFrame],
    loaded: set[Path],
) -> Iterator[DataFrame]:
    from pyspark.sql import DataFrame

    with _importable(flow.file.parent, loaded):
        module = ModuleType(f"dkops_flow_{flow.file.stem}")
        module.__file__ = str(flow.file)
        with _users_errors(flow):
            sys.modules[module.__name__] = module  # dataclasses look their module up
            try:
                exec(compile(flow.file.read_bytes(), str(flow.file), "exec"), module.__dict__)
            finally:
                del sys.modules[module.__name__]  # so that its UDFs are shipped whole, not by name
        if not callable(function := getattr(module, flow.function, None)):
            known = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            raise ContractError(
                f'{flow.file}: has no function "{flow.function}".{did_you_mean(flow.function, known)}'
            )
        arguments = _arguments(
            flow, inspect.signature(function), {"spark": spark} | _by_name(entity, frames)
        )
        with _users_errors(flow):
            result = function(**arguments)
        if not isinstance(result, DataFrame) or result.isStreaming:
            raise ContractError(
                f"{flow.file}: {flow.function} must return a Spark DataFrame, not {type(result).__name__}."
            )
        yield result


def _by_name(entity: Entity, frames: dict[Key, DataFrame]) -> dict[str, Any]:
    """By entity, and as `domain_entity`. Where two inputs share an entity's name, the own domain's has it."""
    named = {}
    for key, frame in sorted(frames.items(), key=lambda item: item[0].domain == entity.key.domain):
        if (
            key.domain == entity.key.domain
            or sum(other.entity == key.entity for other in frames) == 1
        ):
            named[key.entity.replace("-", "_")] = frame
        named[f"{key.domain}_{key.entity}".replace("-", "_")] = frame
    return named


def _arguments(
    flow: PythonFlow, signature: inspect.Signature, offered: dict[str, Any]
) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            return {key: value for key, value in offered.items() if key != "spark"} | arguments
        if name in offered:
            arguments[name] = offered[name]
        elif (
            parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
        ):
            raise ContractError(
                f'{flow.file}: the parameter "{name}" is not a declared input.{did_you_mean(name, offered)}'
            )
    return arguments


@contextmanager
def _importable(folder: Path, loaded: set[Path]) -> Iterator[None]:
    """Let a flow import the modules beside it, and add those that it takes from elsewhere to `loaded`.

    The user's modules are forgotten afterwards: they may be edited, and another flow's may share a name.
    """
    modules_before, path_before, skipped_bytecode = (
        set(sys.modules),
        list(sys.path),
        sys.dont_write_bytecode,
    )
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = (
        True  # cached bytecode misses an edit that keeps a file's size, within one second
    )
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:], sys.dont_write_bytecode = path_before, skipped_bytecode
        for name in set(sys.modules) - modules_before:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if not isinstance(file, str):
                continue
            if Path(file).is_relative_to(folder):
                del sys.modules[name]
            elif is_users_module(name, Path(file)):
                loaded.add(Path(file))
                del sys.modules[name]
        _forget_namespaces(set(sys.modules) - modules_before)


def _forget_namespaces(names: set[str]) -> None:
    """Forget each package that has no `__init__.py` and no loaded module left. It would hand out the old ones."""
    for name in sorted(names, reverse=True):
        spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
        is_namespace = spec and spec.origin is None and spec.submodule_search_locations is not None
        if is_namespace and not any(other.startswith(f"{name}.") for other in list(sys.modules)):
            del sys.modules[name]


@contextmanager
def _users_errors(flow: PythonFlow) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, Exception) and is_engine_failure(error):
            raise
        own = [
            f
            for f in traceback.extract_tb(error.__traceback__)
            if f.filename.startswith(str(flow.file.parent))
        ]
        where = f"{own[-1].filename}:{own[-1].lineno}" if own else flow.file
        raise FlowCodeError(str(where), error) from error
