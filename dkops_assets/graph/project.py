"""A loaded project: its settings, policy and graph."""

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
from dkops_assets.graph.model import Consumer, Entity, Graph, Input, Key
from dkops_assets.graph.table_references import TableReference, state_folder_of

if TYPE_CHECKING:
    from dkops_assets.graph.subjects import SubjectColumns


@dataclass(
    frozen=True, repr=False, eq=False
)  # hashed by identity, for what is worked out once a project
class Project:
    settings: Settings
    graph: Graph
    policy: Policy
    policy_file: Path | None
    mistakes: tuple[
        Finding, ...
    ]  # in the files themselves; governance adds its own findings to these
    files: frozenset[Path]  # everything that was read
    # The entities that are read elsewhere than their contracts say.
    redirects: Mapping[Key, TableReference] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Project({str(self.settings.root)!r}, env={self.settings.env!r})"

    def label(self, path: Path) -> str:
        return Loader(self.settings.root).label(path)

    def reference_to(self, entity: Entity) -> TableReference:
        """Return where an entity's table and state are read."""
        if entity.key in self.redirects:
            return self.redirects[entity.key]
        domain = self.graph.domains.get(entity.key.domain)
        return TableReference(
            entity.key,
            entity.place,
            entity.format,
            entity.quarantine,
            state_folder_of(self.settings, entity.key),
            is_read_only=bool(domain and domain.external),
        )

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
        return TableReference(source.key, source.place, declared_format or "delta")

    def redirect(self, reference: TableReference) -> "Project":
        """Return a copy of the project whose flows read one entity where the reference says."""
        return replace(self, redirects={**self.redirects, reference.key: reference})

    def errors_of(self, entity: Entity | Consumer) -> str:
        """The mistakes in an entity's own contracts, a line each; empty if it has none."""
        return "\n".join(
            str(m)
            for m in self.mistakes
            if (m.domain, m.entity) == entity.key and m.severity == "error"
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
    def subjects(self) -> "SubjectColumns":
        from dkops_assets.graph.subjects import subject_columns

        return subject_columns(self.graph)

    def entity(self, name: str) -> Entity:
        """The entity called `entity` or `domain.entity`, or the one that a table contract's file describes."""
        found = self._named(name, self.graph.entities) or self._named(name, self.graph.dormant)
        if len(found) > 1:
            raise ContractError(
                f'"{name}" is ambiguous. Write {" or ".join(str(entity.key) for entity in found)}.'
            )
        if not found:
            known = [str(key) if "." in name else key.entity for key in self.graph.entities]
            raise ContractError(
                f'There is no entity "{name}".{did_you_mean(name, known)} `dkops ls` lists them.'
            )
        return found[0]

    def consumer(self, name: str) -> Consumer | None:
        """A table of the same name comes first; `consumers/NAME` is always the consumer."""
        if self._named(name, self.graph.known):
            return None
        found = [
            consumer
            for consumer in self.graph.consumers
            if any(
                name in (key.entity, str(key), "/".join(key))
                for key in (consumer.key, consumer.node)
            )
        ]
        if len(found) > 1:
            raise ContractError(
                f'"{name}" is ambiguous. Write {" or ".join(str(other.key) for other in found)}.'
            )
        return found[0] if found else None

    def _named(self, name: str, entities: dict[Key, Entity]) -> list[Entity]:
        found = [
            entity
            for key, entity in entities.items()
            if name in (key.entity, str(key), "/".join(key))
        ]
        if not found and name.endswith(SUFFIXES):
            files = {Path(resolve_path(name, base)) for base in (self.settings.root, Path.cwd())}
            found = [entity for entity in entities.values() if entity.table_file in files]
        return found


def inspect_project(folder: str | Path | None = None, env: str | None = None) -> Project:
    """Loads as much as can be loaded; what cannot is in `mistakes`."""
    return read_project(Loader(find_root(folder)), env)


def read_project(loader: Loader, env: str | None) -> Project:
    settings = load_settings(loader, env)
    policy_file = _policy_file(loader, settings)
    policy = (loader.load(Policy, policy_file) if policy_file else None) or Policy()
    if policy_file:
        loader.report_all(policy_file, policy.mistakes())
    graph = build_graph(loader, settings)
    return Project(
        settings, graph, policy, policy_file, tuple(loader.findings), frozenset(loader.files)
    )


def load_project(folder: str | Path | None = None, env: str | None = None) -> Project:
    """Loads a project, or raises ContractError with all its mistakes.

    A mistake that belongs to one entity does not stop the loading: it fails that entity's asset and no other.
    """
    project = inspect_project(folder, env)
    if project.unloadable:
        raise _all_errors(project)
    return project


def load_for_running(
    folder: str | Path | None, env: str | None, domain: str | None = None
) -> Project:
    """Raises only if no domain, or not that one, can run. A domain whose file cannot be loaded stops at its gate."""
    project = inspect_project(folder, env)
    own = {name for name, known in project.graph.domains.items() if not known.external}
    wanted = {domain} if domain else own
    if None in project.unloadable or (project.unloadable and wanted <= set(project.unloadable)):
        raise _all_errors(project)
    return project


def _all_errors(project: Project) -> ContractError:
    return ContractError(
        "\n".join(str(mistake) for mistake in project.mistakes if mistake.severity == "error")
    )


def _policy_file(loader: Loader, settings: Settings) -> Path | None:
    if not (written := settings.project.policy):
        return next(
            (
                file
                for suffix in SUFFIXES
                if (file := settings.root / f"governance{suffix}").is_file()
            ),
            None,
        )
    try:
        file = loader.relocate(
            Path(resolve_path(settings.placeholders.fill(written), settings.root))
        )
    except ValueError as error:
        loader.report_all(settings.file, [f"policy: {error}"])
        return None
    if not file.is_file():
        loader.report_all(
            settings.file, [f'policy: "{written}" does not exist. Create it, or correct the path.']
        )
        return None
    return file
