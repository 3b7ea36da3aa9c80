"""Finds the user's own modules that a Python flow imports, since an edit of one changes its rows.

For the recipe, `import` statements are followed without running anything. A flow may also change
`sys.path`, or compute a module's name, so `gold/` also notes what each run has really loaded.
"""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_INSTALLATION_FOLDERS = {"site-packages", "dist-packages"}
# These count as installed, even where they lie in another folder.
_OUR_PACKAGES = {"dkops_assets", "pyspark", "py4j"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def imported_modules(flow_file: Path) -> dict[str, Path]:
    """Return the file of each user's module that a flow imports, directly or not, by name."""
    search_path = [flow_file.parent]
    search_path += [Path(entry).absolute() for entry in sys.path]
    modules: dict[str, Path] = {}
    unread = [("", flow_file)]
    while unread:
        importer, file = unread.pop()
        for name in _list_imported_names(importer, file):
            if name in modules:
                continue
            module_file = _find_module(name, search_path)
            if module_file and is_users_module(name, module_file):
                modules[name] = module_file
                unread.append((name, module_file))
    return modules


def is_users_module(name: str, file: Path) -> bool:
    """Tell whether a module is the user's to edit, and not standard or from an installed package.

    Args:
        name: The module's dotted name.
        file: The file that the module is loaded from.
    """
    package = name.partition(".")[0]
    if package in _OUR_PACKAGES or package in sys.stdlib_module_names or file.suffix != ".py":
        return False
    if _INSTALLATION_FOLDERS.intersection(file.parts) or file.is_relative_to(_STANDARD_LIBRARY):
        return False
    # A package that was installed into another folder has its metadata beside it.
    folders_up_to_package_parent = file.parents[: name.count(".") + 2]
    for folder in folders_up_to_package_parent:
        if any(folder.glob(f"{package}-*.dist-info")):
            return False
    return True


def module_digests(root: Path, files: Iterable[Path]) -> dict[str, str]:
    """Return the digest of each file that exists, by its path from the project's root.

    A run stores these for the modules that it loaded, and a later run compares them to find edits.
    """
    return {os.path.relpath(file, root): file_digest(file) for file in files if file.is_file()}


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_imported_names(importer: str, file: Path) -> Iterator[str]:
    """Yield each dotted name that may be a module which a file imports, and the packages above it.

    Args:
        importer: The file's own module name, at which its relative imports start.
        file: The Python file to parse.
    """
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, FileNotFoundError):
        return  # running the flow reports it, and mending the file changes the recipe
    package = importer.split(".")
    if file.name != "__init__.py":
        package.pop()
    for node in ast.walk(tree):
        for parts in _split_imported_names(node, package):
            for length in range(1, len(parts) + 1):
                yield ".".join(parts[:length])


def _split_imported_names(node: ast.AST, package: list[str]) -> list[list[str]]:
    """Return the parts of each absolute name that a statement in a package imports, if any.

    In the package `["a", "b"]`, `from ..c import d` gives `[["a", "c", "d"]]`. A node that is no
    import gives an empty list.
    """
    if isinstance(node, ast.Import):
        return [alias.name.split(".") for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    prefix = []
    # The level is the number of leading dots. One dot means the package itself.
    if node.level:
        prefix = package[: len(package) - node.level + 1]
    if node.module:
        prefix += node.module.split(".")
    return [[*prefix, alias.name] for alias in node.names]


def _find_module(name: str, search_path: Sequence[Path]) -> Path | None:
    """Return the file that Python would load for a dotted name, without importing anything."""
    for folder in search_path:
        base = folder.joinpath(*name.split("."))
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if file.is_file():
                return file
    return None
