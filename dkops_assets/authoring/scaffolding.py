"""Adds a domain, a Silver table, a Gold flow or imported tables to a project.

`dkops new` and `dkops odcs import` call this module. It decides where the new files go and refuses
names that are taken. `derived_contracts.py` and `odcs/` work out what the contracts say.

A *promotion* is the ingestion contract that fills a Silver table from a Bronze table.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from dkops_assets.authoring.derived_contracts import (
    draft_gold_flow,
    draft_promotion,
    draft_silver_table,
)
from dkops_assets.authoring.domains import render_project_file_with_domain
from dkops_assets.authoring.new_contracts import (
    WrittenContracts,
    format_yaml_contract,
    require_unused,
    write_contracts,
)
from dkops_assets.authoring.odcs.documents import read_odcs_document
from dkops_assets.authoring.odcs.importer import Importer
from dkops_assets.authoring.starter import create_file
from dkops_assets.contracts.documents import UnreadableDocument, read_text
from dkops_assets.contracts.models.strategies import TRAITS, StrategyName
from dkops_assets.contracts.names import entity_name, replace_hyphens
from dkops_assets.contracts.settings import CONTRACT_FOLDERS
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.graph.building.discovery import holds_contracts
from dkops_assets.graph.model import Domain, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.parser import BadSql, Query, parse_query
from dkops_assets.graph.sql.read_only_queries import find_entities_read


@dataclass(frozen=True)
class SilverChoices:
    """What the user chose for a new Silver table.

    Attributes:
        name: The table's name, without its tier.
        merge_keys: The columns that identify a row.
        watermark: The column that tells which of a key's rows is the latest. None: arrival.
        strategy: None takes `cdc_merge` for a CDC feed, and `full_merge` for any other.
    """

    name: str
    merge_keys: list[str]
    watermark: str | None
    strategy: StrategyName | None


@dataclass(frozen=True)
class ImportedTables:
    """The entities that an ODCS file gave, their contracts, and what the import could not keep."""

    entities: list[str]
    written: WrittenContracts
    warnings: list[str]


def require_folder_name(name: str) -> None:
    """Raise ContractError unless a new domain's or table's name is safe as a folder's name."""
    # A letter or a digit, and then up to 99 letters, digits, "_" and "-".
    if not re.fullmatch(r"[^\W_][\w-]{0,99}", name):
        raise ContractError(
            f'"{name}" becomes a folder\'s name: use up to 100 letters, digits, "_" and "-".'
        )


def create_domain(project: Project, name: str) -> Path:
    """Create a domain's folder, list the domain in the project file, and return the folder.

    Args:
        project: The project, which may have been loaded with mistakes.
        name: The name of the domain and of its folder.

    Raises:
        ContractError: The name cannot be used, or the project file has an error.
    """
    require_folder_name(name)
    errors = []
    # The errors under None belong to no domain, but to the project as a whole.
    for error in project.unloadable.get(None, ()):
        is_mended_by_this = error.message.startswith("domains: none is listed")
        if not is_mended_by_this:
            errors.append(str(error))
    if errors:
        raise ContractError("\n".join(errors))

    settings = project.settings
    folder = settings.root / name
    _require_unused_domain(project, name, folder)
    new_project_file = render_project_file_with_domain(project, name)
    if not holds_contracts(folder):
        create_file(folder / "tables" / ".gitkeep", "")  # Git keeps no empty folder.
    Engine(project).storage.write(str(settings.file.resolve()), new_project_file.encode())
    return folder


def _require_unused_domain(project: Project, name: str, folder: Path) -> None:
    """Raise ContractError if a domain has this name already, or the folder has another use."""
    settings = project.settings
    # An empty project counts as one domain, named after its folder. That name is still free.
    domains: dict[str, Domain] = {}
    if settings.project.domains or holds_contracts(settings.root):
        domains = project.graph.domains
    taken_names = {replace_hyphens(other).lower() for other in domains}
    if replace_hyphens(name).lower() in taken_names:
        raise ContractError(f'There is a domain "{name}" already. Choose another name.')

    used_folders = list(settings.placeholders.paths.values())
    used_folders += [str(domain.folder) for domain in domains.values()]
    if name in CONTRACT_FOLDERS or str(folder) in used_folders or folder.is_file():
        raise ContractError(f"{project.label(folder)} has another use. Choose another name.")


def write_silver_contracts(
    engine: Engine, domain: Domain, bronze: Entity, choices: SilverChoices
) -> WrittenContracts:
    """Write a Silver table with a Bronze table's columns, and the promotion that fills it.

    Args:
        engine: Gives the project, and reads the types that Bronze's contract leaves open.
        domain: The domain that gets the contracts.
        bronze: The promotion's source.
        choices: The name, keys and strategy.

    Raises:
        ContractError: The name is taken, or the contracts would have an error.
    """
    project = engine.project
    name = choices.name
    table_file = domain.folder / "tables" / "silver" / f"{name}.yaml"
    ingestion_file = domain.folder / "ingestion" / "silver" / f"{name}.yaml"
    key = Key(domain.name, entity_name("silver", name))
    require_unused(project, key, [table_file, ingestion_file], "--name")

    strategy = choices.strategy or _default_strategy(bronze)
    keeps_versions = TRAITS[strategy].keeps_versions
    with engine.errors():
        table = draft_silver_table(engine, bronze, name, choices.merge_keys, keeps_versions)
    ingestion = draft_promotion(
        bronze,
        name,
        ingestion_file,
        table_file,
        strategy=strategy,
        merge_keys=choices.merge_keys,
        watermark_col=choices.watermark,
    )
    texts = {
        table_file: format_yaml_contract(project, table_file, "table", table),
        ingestion_file: format_yaml_contract(project, ingestion_file, "ingestion", ingestion),
    }
    return write_contracts(project, texts)


def _default_strategy(bronze: Entity) -> StrategyName:
    if bronze.ingestion and bronze.ingestion.load_type == "cdc":
        return "cdc_merge"
    return "full_merge"


def read_gold_query(query_or_file: str) -> Query:
    """Parse the query of a new Gold flow.

    Args:
        query_or_file: A file's path if it ends in ".sql" or has no space, else the SQL itself.

    Raises:
        ContractError: The file cannot be read, or the text is not one query.
    """
    is_file = query_or_file.lower().endswith(".sql") or not re.search(r"\s", query_or_file)
    try:
        if is_file:
            return parse_query(read_text(Path(query_or_file)))
        return parse_query(f"{query_or_file.rstrip()}\n")
    except (BadSql, UnreadableDocument) as error:
        subject = query_or_file if is_file else "The query"
        raise ContractError(f"{subject} {error}") from error


def find_domain_of_query(project: Project, query: Query, chosen_domain: str | None) -> str | None:
    """Return the name of the domain that should get a query's flow, or None if that is unclear.

    Args:
        project: The project whose entities the query reads.
        query: The flow's query.
        chosen_domain: The user's choice, which wins. Without one, it is the only domain of this
            project's own that the query reads.

    Raises:
        ContractError: The query reads a table that is no entity.
    """
    inputs = find_entities_read(project.graph, query, chosen_domain or "")
    if chosen_domain:
        return chosen_domain
    domains = project.graph.domains
    domains_read = {key.domain for key in inputs.values() if not domains[key.domain].external}
    if len(domains_read) == 1:
        return domains_read.pop()
    return None


def write_gold_flow(
    engine: Engine, domain: Domain, name: str, query: Query, chosen_domain: str | None
) -> WrittenContracts:
    """Write a Gold flow's SQL file, and a contract with the query's inputs, columns and types.

    Args:
        engine: Gives the project, and the Spark session that works out the types.
        domain: The domain that gets the flow.
        name: The flow's name, without "gold_".
        query: The flow's query.
        chosen_domain: The domain that the user named, if any. It settles which table the query
            means where several domains have one of that name.

    Raises:
        ContractError: The name is taken, or the contract would have an error.
    """
    project = engine.project
    key = Key(domain.name, f"gold_{name}")
    folder = domain.folder / "flows" / "gold" / name
    require_unused(project, key, [folder])

    sql_file = folder / f"{name}.sql"
    contract_file = folder / "settings.yaml"
    try:
        expanded = parse_query(project.graph.definitions.expand(query.text, domain.name))
    except BadSql as error:
        raise ContractError(f"The query {error}") from error
    inputs = find_entities_read(project.graph, expanded, chosen_domain or "")
    contract = draft_gold_flow(engine, key, expanded, inputs, sql_file)
    texts = {
        sql_file: query.text,
        contract_file: format_yaml_contract(project, contract_file, "flow", contract),
    }
    return write_contracts(project, texts)


def import_odcs_tables(project: Project, domain: Domain, file: Path, tier: str) -> ImportedTables:
    """Write a table contract for each schema object of an Open Data Contract Standard file.

    A breach of the governance policy does not stop the import: the user mends it afterwards.

    Args:
        project: The project that gets the contracts.
        domain: The domain in whose folder they are written.
        file: The ODCS document.
        tier: "bronze", "silver" or "gold", for all of the tables.

    Raises:
        ContractError: The document cannot be converted, or a table's name is taken.
    """
    importer = Importer(read_odcs_document(file), tier, project.policy)
    try:
        tables = importer.tables()
    except ContractError as error:
        raise ContractError(f"{file}: {error}") from error

    entities = [entity_name(tier, str(table["name"])) for table in tables]
    texts = {}
    for table, entity in zip(tables, entities, strict=True):
        table_file = domain.folder / "tables" / tier / f"{table['name']}.yaml"
        require_unused(project, Key(domain.name, entity), [table_file])
        texts[table_file] = format_yaml_contract(project, table_file, "table", table)
    written = write_contracts(project, texts, must_run=False)

    warnings = list(dict.fromkeys(importer.warnings))
    if importer.left_out:
        left_out = ", ".join(importer.left_out)
        warnings.append(f"These have no equivalent, and were left out: {left_out}.")
    return ImportedTables(entities, written, warnings)
