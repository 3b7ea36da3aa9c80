"""Loads and calls the user's function of a Python flow. `frames.py` uses it.

The user's code is loaded anew for every call, because one process, such as Dagster's, may outlive
an edit of it. That changes `sys.path` and `sys.modules` for a time, so only one flow may do it.
"""

from __future__ import annotations

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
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
    """Call a flow's function, and give its result, which can be used until the context ends.

    Until then the flow's modules stay importable, as Spark computes the result only on demand.

    Args:
        frames: The rows of each input. The function gets those that its parameters name.
        loaded: When the context ends, this set gets the files of the user's modules that the flow
            has imported from outside its own folder.

    Raises:
        ContractError: The function is missing, has an unknown parameter, or returns no DataFrame.
        FlowCodeError: The user's code raised an error.
    """
    from pyspark.sql import DataFrame

    with _allow_imports_from(flow.file.parent, loaded):
        function = _load_function(flow)
        available = {"spark": spark, "vars": deepcopy(flow.variables)}
        available |= _name_inputs(entity, frames)
        arguments = _match_arguments(flow, inspect.signature(function), available)
        with _locate_user_errors(flow):
            result = function(**arguments)
        if not isinstance(result, DataFrame) or result.isStreaming:
            raise ContractError(
                f"{flow.file}: {flow.function} must return a Spark DataFrame, "
                f"not {type(result).__name__}."
            )
        yield result


def _load_function(flow: PythonFlow) -> Callable[..., Any]:
    """Execute the flow's file as a new module, and return the function that the contract names."""
    module = ModuleType(f"dkops_flow_{flow.file.stem}")
    module.__file__ = str(flow.file)
    with _locate_user_errors(flow):
        # The module is registered only while it is executed, when dataclasses look it up. If it
        # stayed, Spark would send its UDFs to workers by name, and they could not import it.
        sys.modules[module.__name__] = module
        try:
            exec(compile(flow.file.read_bytes(), str(flow.file), "exec"), module.__dict__)
        finally:
            del sys.modules[module.__name__]
    function: object = getattr(module, flow.function, None)
    if not callable(function):
        functions = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        hint = did_you_mean(flow.function, functions)
        raise ContractError(f'{flow.file}: has no function "{flow.function}".{hint}')
    return function


def _name_inputs(entity: Entity, frames: dict[Key, DataFrame]) -> dict[str, Any]:
    """Return a flow's inputs by each parameter name that can ask for them.

    Every input has the name `domain_entity`, and most also have just `entity`. If several share
    that short name, only the one from the flow's own domain has it.

    A hyphen in a name becomes an underscore.
    """
    own_domain = entity.key.domain
    by_name = {}
    # The own domain's inputs come last, so that they win if two names are the same.
    for key in sorted(frames, key=lambda key: key.domain == own_domain):
        is_unique = sum(other.entity == key.entity for other in frames) == 1
        if key.domain == own_domain or is_unique:
            by_name[key.entity.replace("-", "_")] = frames[key]
        by_name[f"{key.domain}_{key.entity}".replace("-", "_")] = frames[key]
    return by_name


def _match_arguments(
    flow: PythonFlow, signature: inspect.Signature, available: dict[str, Any]
) -> dict[str, Any]:
    """Return the keyword arguments for the user's function. `**kwargs` gets all the inputs.

    Args:
        available: The session, the variables and the inputs, by the names that ask for them.

    Raises:
        ContractError: A parameter without a default names nothing that is available.
    """
    arguments: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            inputs = {
                key: value for key, value in available.items() if key not in ("spark", "vars")
            }
            return inputs | arguments
        is_starred = parameter.kind is parameter.VAR_POSITIONAL
        if name in available:
            arguments[name] = available[name]
        elif parameter.default is parameter.empty and not is_starred:
            hint = did_you_mean(name, available)
            raise ContractError(
                f'{flow.file}: the parameter "{name}" is not a declared input.{hint}'
            )
    return arguments


@contextmanager
def _allow_imports_from(folder: Path, loaded: set[Path]) -> Iterator[None]:
    """Let a block import the modules in a flow's folder, and forget the user's modules after it.

    They may be edited before the next run, and another flow's modules may have the same names.

    Args:
        loaded: Gets the files of the user's modules that were imported from other folders.
    """
    modules_before = set(sys.modules)
    path_before = list(sys.path)
    dont_write_bytecode_before = sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    # Cached bytecode would hide an edit that keeps a file's size and comes within one second.
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = path_before
        sys.dont_write_bytecode = dont_write_bytecode_before
        loaded.update(_forget_user_modules(set(sys.modules) - modules_before, folder))
        _forget_namespace_packages(set(sys.modules) - modules_before)


def _forget_user_modules(names: set[str], folder: Path) -> set[Path]:
    """Take those of the named modules out of `sys.modules` that are the user's, not a library's.

    Returns:
        The files of the ones that lie outside the flow's `folder`.
    """
    outside_files = set()
    for name in names:
        file = _read_module_attribute(name, "__file__")
        if not isinstance(file, str):
            continue
        if Path(file).is_relative_to(folder):
            del sys.modules[name]
        elif is_users_module(name, Path(file)):
            outside_files.add(Path(file))
            del sys.modules[name]
    return outside_files


def _forget_namespace_packages(names: set[str]) -> None:
    """Take each named package out of `sys.modules` that has no `__init__.py` and no module left.

    Such a package has no file, so `_forget_user_modules` skips it. But it still has the forgotten
    modules as its attributes, and the next import would get their old code.
    """
    for name in sorted(names, reverse=True):  # Inner packages come before those around them.
        spec = _read_module_attribute(name, "__spec__")
        is_namespace = spec and spec.origin is None and spec.submodule_search_locations is not None
        if is_namespace and not any(other.startswith(f"{name}.") for other in list(sys.modules)):
            del sys.modules[name]


def _read_module_attribute(module_name: str, attribute: str) -> Any:
    """Return an attribute of a loaded module, or None, without running a lazy module's code."""
    return getattr(sys.modules[module_name], "__dict__", {}).get(attribute)


@contextmanager
def _locate_user_errors(flow: PythonFlow) -> Iterator[None]:
    """Turn an error of the user's code into a FlowCodeError that names its file and line.

    A failure of Spark itself passes unchanged. `sys.exit()` counts as the user's error.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, Exception) and is_engine_failure(error):
            raise
        location = str(flow.file)
        for call in traceback.extract_tb(error.__traceback__):  # The innermost call comes last.
            if call.filename.startswith(str(flow.file.parent)):
                location = f"{call.filename}:{call.lineno}"
        raise FlowCodeError(location, error) from error
