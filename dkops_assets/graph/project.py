"""Loads a project: its settings, its policy and its graph. Every command starts here.

The three entry points differ in what they do about a file that cannot be loaded.
`inspect_project` only records it, `load_project` raises, and `load_for_running` raises only if
nothing is left to run.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dkops_assets.contracts.documents import SUFFIXES
from dkops_assets.contracts.finding import Finding
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.policy import Policy
from dkops_assets.contracts.settings import Settings, find_root, load_settings, resolve_path
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.building.builder import build_graph
from dkops_assets.graph.checks.deferral import check_separate_places
from dkops_assets.graph.model import Consumer, Entity, Graph, Input, Key
from dkops_assets.graph.table_references import TableReference, state_folder_of

if TYPE_CHECKING:
    from dkops_assets.deferral.decision import Deferral
    from dkops_assets.graph.subjects import SubjectColumns


# It is hashed by identity, so that caches can hold what is worked out once for a project.
@dataclass(frozen=True, repr=False, eq=False)
class Project:
    """A project's contracts, loaded for one environment.

    Attributes:
        settings: The project file and the chosen environment.
        graph: The entities, flows and consumers.
        policy: The governance policy, or the default one.
        policy_file: Where the policy was read from, if anywhere.
        mistakes: The findings in the files themselves. Governance adds its own to these.
        files: Every file that was read.
        redirects: The entities that are read elsewhere than their contracts say.
        deferral: Decides which tables are read in the environment that `defer_to` names. That
            depends on the lake, so only an engine's project has it.
        production: The same contracts as the environment that `defer_to` names sees them.
        requested_env: The environment that the caller named, for loading the project again.
        as_loaded: Only an *outline* has this. In an outline, texts that do load stand in for the
            files that do not, so that Dagster can still draw their tables. This is then the
            project without those files, which is the one to run.
    """

    settings: Settings
    graph: Graph
    policy: Policy
    policy_file: Path | None
    mistakes: tuple[Finding, ...]
    files: frozenset[Path]
    redirects: Mapping[Key, TableReference] = field(default_factory=dict)
    deferral: "Deferral | None" = None
    production: "Project | None" = None
    requested_env: str | None = None
    as_loaded: "Project | None" = None

    def __repr__(self) -> str:
        return f"Project({str(self.settings.root)!r}, env={self.settings.env!r})"

    def label(self, path: Path) -> str:
        """Return a path as messages show it, relative to the project's folder."""
        return Loader(self.settings.root).label(path)

    def reference_to(self, entity: Entity) -> TableReference:
        """Return where an entity's table and state are read."""
        if entity.key in self.redirects:
            return self.redirects[entity.key]
        deferred = self.deferral.find_reference(entity.key) if self.deferral else None
        if deferred:
            return deferred
        domain = self.graph.domains.get(entity.key.domain)
        return TableReference(
            entity.key,
            entity.place,
            entity.format,
            entity.quarantine,
            state_folder_of(self.settings, entity.key),
            is_read_only=bool(domain and domain.external),
            view=self.graph.find_view(entity.key),
        )

    def is_deferred(self, entity: Entity) -> bool:
        """Tell whether an entity's table is read in the environment that `defer_to` names."""
        return bool(self.deferral and self.reference_to(entity).deferred_to)

    def locate(self, entity: Entity) -> Entity:
        """Return an entity with the places at which its table and quarantine are read."""
        if not self.is_deferred(entity):
            return entity
        reference = self.reference_to(entity)
        assert reference.quarantine
        return replace(entity, place=reference.place, quarantine=reference.quarantine)

    def reference_to_input(self, source: Input) -> TableReference:
        """Return where a flow's or a consumer's input is read.

        An input from a domain that the project does not list is read at its declared path.

        Raises:
            ContractError: The input is no entity of the project, and has no path.
        """
        if source.key in self.graph.entities:
            return self.reference_to(self.graph.entities[source.key])
        if not source.place:
            raise ContractError(
                f"the input {source.key} is not in this project. List its domain, or give it a "
                '"path".'
            )
        declared_format = source.declared.format if source.declared else None
        deferred_place = self.deferral.locate_path(source) if self.deferral else None
        place = deferred_place or source.place
        return TableReference(source.key, place, declared_format or "delta")

    def redirect(self, reference: TableReference) -> "Project":
        """Return a copy of the project whose flows read one entity where the reference says.

        A scratch build uses this to make flows read a trial copy of a table in place of the real
        one.
        """
        return replace(self, redirects={**self.redirects, reference.key: reference})

    def format_errors(self, entity: Entity | Consumer) -> str:
        """Return the errors in an entity's own contracts, one on each line, or "" for none."""
        return "\n".join(
            str(mistake)
            for mistake in self.mistakes
            if (mistake.domain, mistake.entity) == entity.key and mistake.severity == "error"
        )

    @property
    def loading_errors(self) -> list[Finding]:
        """The errors that kept a file from loading."""
        return [
            mistake
            for mistake in self.mistakes
            if mistake.severity == "error" and mistake.entity is None
        ]

    @cached_property
    def unloadable(self) -> dict[str | None, list[Finding]]:
        """The loading errors by domain. Those of the project's own files are under None."""
        errors = defaultdict(list)
        for error in self.loading_errors:
            errors[error.domain].append(error)
        return dict(errors)

    @cached_property
    def nodes(self) -> dict[Key, Entity | Consumer]:
        """All tables in use and all consumers, by the key under which a run tracks each."""
        consumers = {consumer.node: consumer for consumer in self.graph.consumers}
        return {**self.graph.entities, **consumers}

    def is_stand_in(self, subject: Entity | Consumer) -> bool:
        """Tell whether this is an outline whose picture of a table or consumer may be wrong.

        Nothing may be read or written for a stand-in, as its place and its masks are not known.
        """
        if not self.as_loaded:
            return False
        if None in self.unloadable:
            return True
        if subject.node.domain not in self.graph.domains:
            return False  # It is another project's, and has no contract here.
        # A broken file may still give some of its tables, and not as its substitute describes them.
        return self.as_loaded.nodes.get(subject.node) != self.nodes.get(subject.node, subject)

    def require_loaded(self, subject: Entity | Consumer) -> None:
        """Raise ContractError, with the mistakes, if a table or consumer is only a stand-in."""
        if self.is_stand_in(subject):
            heading = f"{subject.name} waits for a contract that cannot be loaded."
            raise ContractError("\n".join([heading, *map(str, self.loading_errors)]))

    @cached_property
    def subjects(self) -> "SubjectColumns":
        """The columns of each table that identify a person whom `dkops erase` can remove."""
        from dkops_assets.graph.subjects import find_subject_columns

        return find_subject_columns(self.graph)

    def entity(self, name: str) -> Entity:
        """Return the entity that a user names.

        Args:
            name: `entity`, `domain.entity`, `domain/entity`, or the path of a table contract.

        Raises:
            ContractError: No entity has the name, or more than one has.
        """
        matches = self._find_entities(name, self.graph.entities)
        if not matches:
            matches = self._find_entities(name, self.graph.dormant)
        if not matches:
            choices = [str(key) if "." in name else key.entity for key in self.graph.entities]
            raise ContractError(
                f'There is no entity "{name}".{did_you_mean(name, choices)} `dkops ls` lists them.'
            )
        _require_unambiguous(name, [entity.key for entity in matches])
        return matches[0]

    def consumer(self, name: str) -> Consumer | None:
        """Return the consumer that a user names, or None if there is none.

        Args:
            name: A name with or without its domain. If a table has it too, the table is meant,
                and None is returned. `consumers/NAME` always means the consumer.

        Raises:
            ContractError: More than one consumer has the name.
        """
        if self._find_entities(name, self.graph.known):
            return None
        matches = [
            consumer
            for consumer in self.graph.consumers
            if _is_name_of(name, consumer.key) or _is_name_of(name, consumer.node)
        ]
        _require_unambiguous(name, [consumer.key for consumer in matches])
        return matches[0] if matches else None

    def _find_entities(self, name: str, entities: dict[Key, Entity]) -> list[Entity]:
        """Return the entities that have this name, or else have this file as table contract."""
        matches = [entity for key, entity in entities.items() if _is_name_of(name, key)]
        if matches or not name.endswith(SUFFIXES):
            return matches
        files = {Path(resolve_path(name, base)) for base in (self.settings.root, Path.cwd())}
        return [entity for entity in entities.values() if entity.table_file in files]


def _is_name_of(name: str, key: Key) -> bool:
    """Tell whether a name is this key's `entity`, `domain.entity` or `domain/entity`."""
    return name in (key.entity, str(key), "/".join(key))


def _require_unambiguous(name: str, matches: list[Key]) -> None:
    """Raise ContractError, with the full names to choose from, if a name matched several keys."""
    if len(matches) > 1:
        raise ContractError(f'"{name}" is ambiguous. Write {" or ".join(map(str, matches))}.')


def inspect_project(folder: str | Path | None = None, env: str | None = None) -> Project:
    """Load as much of a project as can be loaded, and record the rest in its `mistakes`.

    Args:
        folder: The project's folder. The default is the current folder, or its `contracts/`.
        env: The environment. The default is DKOPS_ENV, or else the project's own default.

    Raises:
        ContractError: The folder holds no project.
    """
    return read_project(Loader(find_root(folder)), env)


def read_project(loader: Loader, env: str | None) -> Project:
    """Load the project at a new loader's root, and record what cannot be loaded in `mistakes`."""
    settings = load_settings(loader, env)
    policy_file = _find_policy_file(loader, settings)
    policy = Policy()
    if policy_file:
        policy = loader.load(Policy, policy_file) or policy
        loader.report_all(policy_file, policy.mistakes())
    graph = build_graph(loader, settings)
    production = None
    if settings.environment.defer_to:
        # Its mistakes stay with its own loader, so its secrets need not be set here.
        their_loader = Loader(loader.root, relocate=loader.relocate, substitutes=loader.substitutes)
        production = read_project(their_loader, settings.environment.defer_to)
        settings.placeholders.secrets.add_all(production.settings.placeholders.secrets)
        check_separate_places(loader, settings, graph, production.settings, production.graph)
    mistakes = tuple(loader.findings)
    files = frozenset(loader.files)
    return Project(
        settings,
        graph,
        policy,
        policy_file,
        mistakes,
        files,
        production=production,
        requested_env=env,
    )


def load_project(folder: str | Path | None = None, env: str | None = None) -> Project:
    """Load a project, all of whose files must be loadable.

    A mistake that belongs to one entity does not stop the loading. It fails that entity's asset.

    Example:
        orders = load_project("contracts", env="prod").entity("silver_orders")

    Args:
        folder: The project's folder. The default is the current folder, or its `contracts/`.
        env: The environment. The default is DKOPS_ENV, or else the project's own default.

    Raises:
        ContractError: A file cannot be loaded. The message lists all errors of the project.
    """
    project = inspect_project(folder, env)
    if project.unloadable:
        raise _combine_errors(project)
    return project


def load_for_running(folder: str | Path | None, env: str | None) -> Project:
    """Load a project for a run, in which one domain's broken file must not stop the others.

    The tables of a domain with such a file are refused later, just before they would be written.

    Args:
        folder: The project's folder, or None to look in the current one.
        env: The environment, or None for the default.

    Raises:
        ContractError: The project file or the policy cannot be loaded, or every domain that is
            not external has a file that cannot.
    """
    project = inspect_project(folder, env)
    if not project.unloadable:
        return project
    domains_to_run = {name for name, other in project.graph.domains.items() if not other.external}
    if None in project.unloadable or domains_to_run <= set(project.unloadable):
        raise _combine_errors(project)
    return project


def _combine_errors(project: Project) -> ContractError:
    """Return one exception that lists every error in the project's files, one on each line."""
    errors = [mistake for mistake in project.mistakes if mistake.severity == "error"]
    return ContractError("\n".join(map(str, errors)))


def _find_policy_file(loader: Loader, settings: Settings) -> Path | None:
    """Return the policy's file, if there is one. A `policy` key that leads nowhere is reported."""
    written_path = settings.project.policy
    if not written_path:
        default_files = [settings.root / f"governance{suffix}" for suffix in SUFFIXES]
        return next((file for file in default_files if file.is_file()), None)
    try:
        path = resolve_path(settings.placeholders.fill(written_path), settings.root)
        file = loader.relocate(Path(path))
    except ValueError as error:
        loader.report_all(settings.file, [f"policy: {error}"])
        return None
    if not file.is_file():
        mistake = f'policy: "{written_path}" does not exist. Create it, or correct the path.'
        loader.report_all(settings.file, [mistake])
        return None
    return file
