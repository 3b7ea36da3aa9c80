"""Reads a project's variables, and the files under the `functions/` of it and of its domains."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dkops_assets.contracts.documents import UnreadableDocument, read_text
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.project import Environment
from dkops_assets.contracts.settings import Settings
from dkops_assets.contracts.variables import load_variables
from dkops_assets.graph.building.discovery import find_contract_files, holds_contracts
from dkops_assets.graph.functions.body import Body, parse_body
from dkops_assets.graph.functions.calls import Function
from dkops_assets.graph.functions.definitions import Definitions, FunctionFile
from dkops_assets.graph.functions.statement import Fragment, parse_statement
from dkops_assets.graph.model import Domain
from dkops_assets.graph.sql.parser import BadSql

FUNCTIONS_FOLDER = "functions"
_MAX_CALL_DEPTH = 16


def load_definitions(loader: Loader, settings: Settings, domains: Iterable[Domain]) -> Definitions:
    """Return a project's functions and variables, and report their mistakes to the loader."""
    owners: dict[Path, Domain | None] = {}
    folders: list[tuple[Path, Domain | None]] = [(settings.root, None)]
    folders += [(domain.folder, domain) for domain in domains]
    for folder, domain in folders:
        if holds_contracts(folder / FUNCTIONS_FOLDER):  # it is a domain of that name
            continue
        for path in find_contract_files(folder / FUNCTIONS_FOLDER, (".sql",)):
            owners.setdefault(path, domain)

    registered = settings.project.registered_functions
    if not owners and any(map(_may_have_own_functions, settings.project.environments.values())):
        registered = ("*",)
    files: dict[str, list[FunctionFile]] = {}
    definitions = Definitions(load_variables(loader, settings), files, registered)
    reader = _FunctionReader(loader, definitions, owners)
    for path, domain in owners.items():
        loader.files.add(path)
        name = path.stem.lower()
        domain_name = domain.name if domain else None
        namesakes = files.setdefault(name, [])
        rival = next((file for file in namesakes if file.domain in (domain_name, None)), None)
        if rival:
            reader.report(path, f'"{name}" is also defined in {rival.label}. Rename one.', 1)
        load = partial(reader.load, path)
        namesakes.append(FunctionFile(name, domain_name, loader.label(path), load))
    for path in owners:
        reader.load(path)
    return definitions


def _may_have_own_functions(environment: Environment) -> bool:
    """Tell whether an environment's Spark is set up elsewhere, or has a catalog or extensions."""
    spark = environment.spark
    is_set_up_elsewhere = environment.platform.provides_spark or spark.remote or spark.master
    return bool(
        is_set_up_elsewhere or environment.use_catalog or "spark.sql.extensions" in spark.conf
    )


class _FunctionReader:
    """Loads each function once, after the functions that it calls."""

    def __init__(
        self, loader: Loader, definitions: Definitions, owners: dict[Path, Domain | None]
    ) -> None:
        self._loader = loader
        self._definitions = definitions
        self._owners = owners
        self._loaded: dict[Path, Function | None] = {}
        self._callers: list[Path] = []  # the functions that wait for the one being loaded

    def load(self, path: Path) -> Function | None:
        """Return a file's function, or report its mistake and return None.

        Raises:
            BadSql: The function is called by one that it calls itself. That caller reports it.
        """
        if path in self._loaded:
            return self._loaded[path]
        if path in self._callers:
            circle = [*self._callers[self._callers.index(path) :], path]
            chain = " -> ".join(caller.stem for caller in circle)
            raise BadSql(f"calls itself: {chain}. A function cannot be recursive.")
        if len(self._callers) > _MAX_CALL_DEPTH:
            raise BadSql(f"is called through over {_MAX_CALL_DEPTH} other functions. Merge some.")
        self._callers.append(path)
        self._loaded[path] = self._read_or_report(path)
        self._callers.pop()
        return self._loaded[path]

    def report(self, path: Path, message: str, line: int | None) -> None:
        """Report a mistake in a function's file, as one of the domain that the file is in.

        An external domain's is not reported, since it may use what only its own project defines.
        """
        domain = self._owners[path]
        if domain and domain.external:
            return
        self._loader.domain = domain.name if domain else None
        self._loader.report(path, message, line)
        self._loader.domain = None

    def _read_or_report(self, path: Path) -> Function | None:
        try:
            statement = parse_statement(read_text(path), path.stem)
            names = [parameter.name for parameter in statement.parameters]
            body = self._parse_fragment(path, statement.body, names)
            defaults = {}
            for parameter in statement.parameters:
                if parameter.default:
                    defaults[parameter.name] = self._parse_fragment(
                        path, parameter.default, ()
                    ).text
        except (BadSql, UnreadableDocument) as error:
            self.report(path, str(error), error.line)
            return None
        return Function(statement, body, defaults)

    def _parse_fragment(self, path: Path, fragment: Fragment, parameters: Collection[str]) -> Body:
        """Expand and parse a function's body, or the default of a parameter."""
        domain = self._owners[path]
        with _count_lines_from(fragment.line):
            text = self._definitions.expand(fragment.text, domain.name if domain else None)
            return parse_body(text, path.stem.lower(), parameters)


@contextmanager
def _count_lines_from(first_line: int) -> Iterator[None]:
    """Turn the line of a mistake in a piece of a file into the line in that file."""
    try:
        yield
    except BadSql as error:
        raise BadSql(str(error), first_line + error.line - 1) from error
