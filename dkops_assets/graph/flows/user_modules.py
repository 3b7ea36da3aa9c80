"""Finds the user's own modules that a Python flow imports, since an edit of one changes the flow's rows.

`graph/flows/recipe.py` follows the `import` statements without running anything. A flow may also change `sys.path`, or
compute a module's name, so `gold/python_flows.py` notes what each run has really loaded as well.
"""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_INSTALLATION_FOLDERS = {"site-packages", "dist-packages"}
_OUR_PACKAGES = {
    "dkops_assets",
    "pyspark",
    "py4j",
}  # installed, also where they lie in another folder
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def imported_modules(flow_file: Path) -> dict[str, Path]:
    """Return, by name, the user's modules that this file imports, directly or through each other."""
    search_path = [flow_file.parent, *(Path(entry).absolute() for entry in sys.path)]
    found: dict[str, Path] = {}
    unread = [("", flow_file)]
    while unread:
        importer, file = unread.pop()
        for name in _names_imported_by(importer, file):
            module = None if name in found else _find_module(name, search_path)
            if module and is_users_module(name, module):
                found[name] = module
                unread.append((name, module))
    return found


def is_users_module(name: str, file: Path) -> bool:
    """Tell a module that its user can edit from one of the standard library or of an installed distribution."""
    package = name.partition(".")[0]
    if package in _OUR_PACKAGES or package in sys.stdlib_module_names or file.suffix != ".py":
        return False
    if _INSTALLATION_FOLDERS.intersection(file.parts) or file.is_relative_to(_STANDARD_LIBRARY):
        return False
    return not any(
        next(folder.glob(f"{package}-*.dist-info"), None)
        for folder in file.parents[: name.count(".") + 2]
    )


def module_digests(root: Path, files: Iterable[Path]) -> dict[str, str]:
    """Return the digest of each file that exists, by its path from the project's root."""
    return {os.path.relpath(file, root): file_digest(file) for file in files if file.is_file()}


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _names_imported_by(importer: str, file: Path) -> Iterator[str]:
    """Yield each name that may be a module which the file imports, and the packages above it."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, FileNotFoundError):
        return  # running the flow reports it, and mending the file changes the recipe
    package = importer.split(".") if file.name == "__init__.py" else importer.split(".")[:-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            module = node.module.split(".") if node.module else []
            names = [[*start, *module, alias.name] for alias in node.names]
        else:
            continue
        for parts in names:
            yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _find_module(name: str, search_path: Sequence[Path]) -> Path | None:
    for folder in search_path:
        base = folder.joinpath(*name.split("."))
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if file.is_file():
                return file
    return None
