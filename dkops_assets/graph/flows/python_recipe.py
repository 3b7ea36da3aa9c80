"""The part of a Python flow's recipe that its contracts do not show: its code and its settings.

A recipe is everything that decides a table's rows, and an edit of it rebuilds the table. What
Python reads cannot be known, so all that it may read counts. `PythonFlow.recipe_parts` calls this.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.base import IGNORED_KEYS
from dkops_assets.contracts.models.flow import FlowContract
from dkops_assets.graph.flows.user_modules import file_digest, imported_modules
from dkops_assets.graph.model import Entity

# Contract keys that describe a table to people, and decide none of its rows.
DESCRIPTIVE_KEYS = {
    "comment",
    "description",
    "owner",
    "tags",
    "permissions",
    "classification",
    "freshness",
}


def python_recipe_parts(entity: Entity, file: Path, function: str, root: Path) -> dict[str, object]:
    """Return a Python flow's parts of the recipe, by the name under which an edit is reported.

    Args:
        entity: The entity that the flow fills.
        file: The module that defines the flow's function.
        function: The function's name.
        root: The project's folder.
    """
    file_digests = sorted(_digest_readable_files(entity, file))
    parts: dict[str, object] = {"python": [file.name, function, file_digests]}
    modules = _digest_outside_modules(file)
    if modules:
        parts["modules"] = modules
    parts["settings"] = _read_users_settings(entity, root)
    return parts


def takes_variables(file: Path, function: str) -> bool:
    """Tell whether a flow's function may have the parameter `vars`, without running its module.

    Only a plain `def` shows its parameters. Any other function, such as an imported or a decorated
    one, is taken to have it.
    """
    try:
        module = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return True  # the flow's run says what is wrong with the file
    mentions = [
        node
        for node in ast.walk(module)
        if function in (getattr(node, key, None) for key in ("name", "asname", "id"))
    ]
    if len(mentions) != 1 or not isinstance(mentions[0], ast.FunctionDef):
        return True
    definition = mentions[0]
    parameters = [*definition.args.args, *definition.args.kwonlyargs]
    return bool(definition.decorator_list) or any(entry.arg == "vars" for entry in parameters)


def _read_users_settings(entity: Entity, root: Path) -> list[str]:
    """Return the user's own top-level entries in a flow's settings, which the code may read."""
    document = Loader(root).read(entity.file) or {}
    our_keys = {*FlowContract.model_fields, *IGNORED_KEYS, *DESCRIPTIVE_KEYS}
    return sorted(repr((key, value)) for key, value in document.items() if key not in our_keys)


def _digest_readable_files(entity: Entity, file: Path) -> Iterator[tuple[str, str]]:
    """Yield the relative path and the digest of each file that a Python flow may read.

    These are the files in the flow's folder, apart from its contracts and hidden files. If `file`,
    the flow's module, lies outside that folder, the Python files under its own folder count too.
    """
    folder = entity.file.parent
    searches = [(folder, "*")]
    if not file.is_relative_to(folder):
        searches.append((file.parent, "*.py"))
    for root, pattern in searches:
        for path in root.rglob(pattern):
            name = path.relative_to(root)
            is_contract = path in (entity.file, entity.table_file)
            if not is_contract and not _is_hidden(name) and path.is_file():
                yield name.as_posix(), file_digest(path)


def _digest_outside_modules(file: Path) -> list[tuple[str, str]]:
    """Return the name and digest of each user's module that `file` imports from another folder."""
    digests = []
    for name, module_file in imported_modules(file).items():
        if not module_file.is_relative_to(file.parent):
            digests.append((name, file_digest(module_file)))
    return sorted(digests)


def _is_hidden(name: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in name.parts)
