"""Makes a table contract of each object in an ODCS document, and lists what has no equivalent.

`dkops odcs import` writes those contracts. The exporter also calls this, to learn what an import
would lose. In ODCS, a table is an *object* and a column a *property*; an *element* is either. A
*place* names an element in a message, such as `orders.amount`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dkops_assets.authoring.odcs.quality import (
    Element,
    convert_bounds,
    convert_quality_rule,
    convert_relationship,
)
from dkops_assets.authoring.odcs.server_types import select_known_servers
from dkops_assets.authoring.odcs.types import choose_type, format_type, physical_name, type_warning
from dkops_assets.contracts.models.policy import Policy
from dkops_assets.contracts.names import TIERS, entity_name, snake_case
from dkops_assets.errors import ContractError

CUSTOM_PREFIX = "dkops."  # starts the name of a custom property that holds a key of our contracts

# The keys that an import uses. Any other is reported as left out.
_DOCUMENT_KEYS = {
    "apiVersion",
    "kind",
    "id",
    "version",
    "status",
    "name",
    "domain",
    "schema",
    "team",
    "slaProperties",
    "tags",
}
_ELEMENT_KEYS = {
    "id",
    "name",
    "physicalName",
    "physicalType",
    "logicalType",
    "description",
    "customProperties",
    "quality",
    "relationships",
    "properties",
}
_OBJECT_KEYS = _ELEMENT_KEYS | {"tags"}
_PROPERTY_KEYS = _ELEMENT_KEYS | {
    "required",
    "unique",
    "classification",
    "logicalTypeOptions",
    "items",
    "primaryKey",
    "primaryKeyPosition",
    "partitioned",
    "partitionKeyPosition",
}
_RULE_KEYS = ("required", "unique", "quality", "relationships")
# Our letter for a unit of time, by each of the standard's spellings.
_TIME_UNITS = {
    **dict.fromkeys(("s", "second", "seconds"), "s"),
    **dict.fromkeys(("min", "minute", "minutes"), "m"),
    **dict.fromkeys(("h", "hr", "hour", "hours"), "h"),
    **dict.fromkeys(("d", "day", "days"), "d"),
    **dict.fromkeys(("w", "week", "weeks"), "w"),
}


class Importer:
    """Converts one ODCS document to table contracts.

        importer = Importer(document, "silver", project.policy)
        contracts = importer.tables()
        print(importer.left_out, importer.warnings)

    Args:
        document: A valid ODCS document.
        tier: The tier that the tables will be in.
        policy: The governance policy, which knows the classifications.

    Attributes:
        left_out: Names what has no equivalent in a contract. `tables` fills it.
        warnings: Choices that a person should check. `tables` fills it.
    """

    def __init__(self, document: Element, tier: str, policy: Policy) -> None:
        self.left_out: list[str] = []
        self.warnings: list[str] = []
        self._document = document
        self._tier = tier
        self._policy = policy
        server_types = [server["type"] for server in document.get("servers", ())]
        self._servers = select_known_servers(server_types)
        self._objects = [entry for entry in document.get("schema", ()) if entry.get("properties")]
        self._columns_by_reference = _index_columns(self._objects, tier)
        # In Bronze, a check sees one load at a time, and never the whole table.
        self._checks_see_whole_table = tier != "bronze"

    def tables(self) -> list[Element]:
        """Return a table contract for each object that has properties.

        Raises:
            ContractError: There is no such object, or two would get the same name.
        """
        self._check_table_names()
        self._report_unused_keys("", self._document, _DOCUMENT_KEYS)
        for schema_object in self._document["schema"]:
            if not schema_object.get("properties"):
                self.left_out.append(f"{schema_object['name']} (it has no properties)")
        tables = [self._convert_table(schema_object) for schema_object in self._objects]
        self._report_unused_service_levels()
        return tables

    def _check_table_names(self) -> None:
        """Raise ContractError if there is no table to write, or if two have the same name."""
        names = [_table_name(schema_object) for schema_object in self._objects]
        if not names:
            raise ContractError("schema: no object has properties, so there is no table to write.")
        lower_case_names = [name.lower() for name in names]
        for name in names:
            if lower_case_names.count(name.lower()) > 1:
                raise ContractError(
                    f'schema: two objects would be the table "{name}". '
                    "Give each its own physicalName."
                )

    def _convert_table(self, schema_object: Element) -> Element:
        """Return the table contract for one object. Our custom properties override the rest."""
        name = _table_name(schema_object)
        properties = schema_object["properties"]
        self._report_unused_keys(name, schema_object, _OBJECT_KEYS)
        custom_keys = self._read_custom_keys(name, schema_object)
        strictest_class = self._find_strictest_class(name, properties)
        table: Element = {
            "name": name,
            "comment": schema_object.get("description"),
            "owner": _find_owner(self._document.get("team")),
            "classification": strictest_class,
            "tags": _parse_tags([*self._document.get("tags", ()), *schema_object.get("tags", ())]),
            "freshness": self._find_freshness(schema_object),
            "primary_key": _primary_key(properties),
            "partitions": _list_flagged_columns(properties, "partitioned", "partitionKeyPosition"),
        }
        if "checks" not in custom_keys:
            table["checks"] = _with_unique_names(self._convert_checks(name, schema_object))
        table = {key: value for key, value in table.items() if value} | custom_keys

        # A custom property may make the table stricter than its columns, but never laxer.
        if table.get("classification") and strictest_class:
            stated_class = (
                self._policy.find_classification(str(table["classification"])) or strictest_class
            )
            table["classification"] = max(stated_class, strictest_class, key=self._policy.rank)
        _replace_tier_mentions(table, self._tier)
        table["name"] = name
        table["columns"] = [self._convert_column(name, column) for column in properties]
        return _drop_nones(table)

    def _convert_column(self, table_name: str, odcs_property: Element) -> Element:
        """Return the entry of a contract's `columns` for one property."""
        name = physical_name(odcs_property)
        place = f"{table_name}.{name}"
        self._report_unused_keys(place, odcs_property, _PROPERTY_KEYS)
        self._report_nested_fields(place, odcs_property)
        self._warn_about_type(place, odcs_property)
        data_type = choose_type(odcs_property, self._servers)
        column: Element = {"name": name, "type": format_type(data_type)}
        if odcs_property.get("required"):
            column["nullable"] = False
        if odcs_property.get("description"):
            column["comment"] = odcs_property["description"]
        return _drop_nones(column | self._read_custom_keys(place, odcs_property))

    def _read_custom_keys(self, place: str, element: Element) -> Element:
        """Return the contract keys that an element holds as `dkops.` custom properties.

        Other tools' custom properties are reported as left out.
        """
        entries = element.get("customProperties", ())
        values_by_name = {entry["property"]: entry["value"] for entry in entries}
        custom_keys = {}
        for name, value in values_by_name.items():
            if name.startswith(CUSTOM_PREFIX):
                custom_keys[name.removeprefix(CUSTOM_PREFIX)] = value
            else:
                self.left_out.append(f"{place}.customProperties.{name}")
        return custom_keys

    def _find_strictest_class(self, table_name: str, properties: list[Element]) -> str | None:
        """Return the classification of a table's most restricted column, or None if none has one.

        A class that the policy lacks could mean anything, so it counts as the highest.
        """
        classes = set(_collect_classes(properties))
        unknown = sorted(name for name in classes if not self._policy.find_classification(name))
        if unknown:
            highest = self._policy.classifications[-1]
            self.warnings.append(
                f"{table_name}: the policy has no class {', '.join(unknown)}, "
                f"so the table is {highest}."
            )
            return highest
        strictest = max(classes, key=self._policy.rank, default=None)
        return self._policy.find_classification(strictest)  # as the policy spells it

    def _find_freshness(self, schema_object: Element) -> str | None:
        """Return the freshness, such as "6h", from the first service level that gives one."""
        for service_level in self._document.get("slaProperties", ()):
            freshness = _read_freshness(service_level, schema_object)
            if freshness:
                return freshness
        return None

    def _convert_checks(self, table_name: str, schema_object: Element) -> list[Element]:
        """Return the checks for the rules of an object's properties, and then for its own."""
        key_columns = _primary_key(schema_object["properties"])
        checks = []
        for odcs_property in schema_object["properties"]:
            column = physical_name(odcs_property)
            checks += self._convert_rules(table_name, odcs_property, column, key_columns)
        return checks + self._convert_rules(table_name, schema_object, None, key_columns)

    def _convert_rules(
        self, table_name: str, element: Element, column: str | None, key_columns: list[str]
    ) -> list[Element]:
        """Return the checks for one element's quality rules, bounds and relationships.

        A rule with no equivalent is reported as left out.

        Args:
            column: The element's column, or None if the element is the table itself.
            key_columns: The table's primary key. A column that is the whole key is unique already.
        """
        rules = list(element.get("quality", ()))
        if element.get("unique") and key_columns != [column]:
            rules.append({"metric": "duplicateValues", "mustBe": 0})
        is_text = bool(column) and choose_type(element, self._servers).kind == "STRING"

        conversions: list[tuple[str, Element | None]] = []  # a rule's label, and its check if any
        for rule in rules:
            check = convert_quality_rule(rule, column, self._checks_see_whole_table, is_text)
            conversions.append((f"quality.{rule.get('metric') or rule.get('type')}", check))
        conversions += convert_bounds(column or "", element.get("logicalTypeOptions", {}), is_text)
        for relationship in element.get("relationships", ()):
            targets = _list_references(relationship.get("to", ()))
            check = self._convert_foreign_key(relationship, column, targets)
            conversions.append((f"relationships (to {', '.join(targets)})", check))

        place = f"{table_name}.{column}" if column else table_name
        self.left_out += [f"{place}.{label}" for label, check in conversions if not check]
        return [check for _, check in conversions if check]

    def _convert_foreign_key(
        self, relationship: Element, column: str | None, targets: list[str]
    ) -> Element | None:
        """Return the `references` check for a relationship, or None if it has no equivalent.

        Args:
            column: The column that has the relationship. If None, its `from` names the columns.
            targets: The references to the parent's columns.
        """
        if not self._checks_see_whole_table:
            return None
        if column:
            return convert_relationship([column], targets, self._columns_by_reference)
        columns = []
        for reference in _list_references(relationship.get("from", ())):
            _, name = self._columns_by_reference.get(reference, (None, None))
            if not name:
                return None
            columns.append(name)
        return convert_relationship(columns, targets, self._columns_by_reference)

    def _warn_about_type(self, place: str, odcs_property: Element) -> None:
        """Add a warning if a property's type is a guess, unless a custom property states it."""
        warning = type_warning(odcs_property, self._servers)
        custom_names = [entry["property"] for entry in odcs_property.get("customProperties", ())]
        if warning and f"{CUSTOM_PREFIX}type" not in custom_names:
            self.warnings.append(f"{place}: {warning}")

    def _report_nested_fields(self, place: str, odcs_property: Element) -> None:
        """Report the rules of a property's inner fields as left out, and warn about their types.

        In a contract, only a whole column can be required or checked.
        """
        fields_by_place = {
            f"{place}.{physical_name(field)}": field
            for field in odcs_property.get("properties", ())
        }
        if odcs_property.get("items"):
            fields_by_place[f"{place}.items"] = odcs_property["items"]
        for field_place, field in fields_by_place.items():
            rule_keys = [key for key in _RULE_KEYS if field.get(key)]
            rule_keys += [key for key in field.get("logicalTypeOptions", {}) if key != "format"]
            self.left_out += [f"{field_place}.{key}" for key in rule_keys]
            self._warn_about_type(field_place, field)
            self._report_nested_fields(field_place, field)

    def _report_unused_keys(self, place: str, element: Element, used_keys: set[str]) -> None:
        """Report as left out each key of an element that has a value and that no import uses."""
        for key, value in element.items():
            if value and key not in used_keys:
                self.left_out.append(f"{place}.{key}".lstrip("."))

    def _report_unused_service_levels(self) -> None:
        """Report as left out, once each, the service levels that are no table's freshness."""
        labels = []
        for service_level in self._document.get("slaProperties", ()):
            if not any(_read_freshness(service_level, entry) for entry in self._objects):
                labels.append(f"slaProperties.{service_level['property']}")
        self.left_out += dict.fromkeys(labels)


def _index_columns(objects: list[Element], tier: str) -> dict[str, tuple[str, str]]:
    """Return the entity and column that each reference in a relationship would mean.

    ODCS can refer to a property in three ways: by name, by physical name, or by id.
    """
    columns_by_reference = {}
    for schema_object in objects:
        entity = entity_name(tier, _table_name(schema_object))
        for odcs_property in schema_object["properties"]:
            column = physical_name(odcs_property)
            references = (
                f"{schema_object['name']}.{odcs_property['name']}",
                f"{physical_name(schema_object)}.{column}",
                f"schema/{schema_object.get('id')}/properties/{odcs_property.get('id')}",
            )
            for reference in references:
                columns_by_reference[reference] = (entity, column)
    return columns_by_reference


def _table_name(schema_object: Element) -> str:
    """Return an object's name if a table may have it, and otherwise that name in snake case."""
    name = physical_name(schema_object)
    # A letter or a digit, and then any letters, digits, "_" and "-".
    if re.fullmatch(r"[^\W_][\w-]*", name):
        return name
    return snake_case(name) or "table"


def _replace_tier_mentions(table: Element, tier: str) -> None:
    """Make a contract's `catalog` and `layer` property name this tier, in place.

    The table may have been exported from another tier.
    """
    tier_catalogs = [f"{{catalog.{name}}}" for name in TIERS]
    if table.get("catalog") in tier_catalogs:
        table["catalog"] = f"{{catalog.{tier}}}"
    properties = table.get("properties")
    if isinstance(properties, dict) and str(properties.get("layer", tier)).lower() != tier:
        table["properties"] = properties | {"layer": tier}


def _parse_tags(tags: list[str]) -> dict[str, str]:
    """Return `key=value` tags as a dict. A tag without "=" gets an empty value."""
    values_by_key = {}
    for tag in tags:
        key, _, value = tag.partition("=")
        values_by_key[key] = value
    return values_by_key


def _list_references(references: str | Iterable[str]) -> list[str]:
    """Return a relationship's `to` or `from` as a list, with no "/" at the start of an entry."""
    if isinstance(references, str):
        references = [references]
    return [reference.lstrip("/") for reference in references]


def _collect_classes(properties: Iterable[Element]) -> Iterator[str]:
    """Yield the classifications of these properties, and of all fields nested in them."""
    for odcs_property in properties:
        if odcs_property.get("classification"):
            yield odcs_property["classification"]
        yield from _collect_classes(odcs_property.get("properties", ()))
        if odcs_property.get("items"):
            yield from _collect_classes([odcs_property["items"]])


def _primary_key(properties: list[Element]) -> list[str]:
    """Return the names of the primary key's columns, in the key's order."""
    return _list_flagged_columns(properties, "primaryKey", "primaryKeyPosition")


def _list_flagged_columns(properties: list[Element], flag_key: str, position_key: str) -> list[str]:
    """Return the names of the properties whose `flag_key` is true, ordered by `position_key`."""
    flagged = [entry for entry in properties if entry.get(flag_key)]
    flagged.sort(key=lambda entry: entry.get(position_key, -1))
    return [physical_name(entry) for entry in flagged]


def _find_owner(team: Any) -> str | None:
    """Return the team's name, or else the user name of its first owner who has not left.

    Args:
        team: The document's `team`, if it has one: a mapping, or in ODCS 3.0 a list of members.
    """
    members = team
    if isinstance(team, dict):
        if team.get("name"):
            return str(team["name"])
        members = team.get("members")
    for member in members or ():
        if member.get("role", "").lower() == "owner" and not member.get("dateOut"):
            return str(member["username"])
    return None


def _read_freshness(service_level: Element, schema_object: Element) -> str | None:
    """Return a service level as a freshness such as "6h", if it is this object's latency."""
    unit = _TIME_UNITS.get(str(service_level.get("unit")).lower())
    # `element` is like "orders.updated_at". Without it, the service level holds for every object.
    object_name = str(service_level.get("element", schema_object["name"])).partition(".")[0]
    is_about_object = object_name in (schema_object["name"], physical_name(schema_object))
    # "ly" is the standard's abbreviation of "latency".
    is_latency = service_level["property"].lower() in ("latency", "ly", "freshness")
    if unit and is_about_object and is_latency and type(service_level["value"]) is int:
        return f"{service_level['value']}{unit}"
    return None


def _with_unique_names(checks: Iterable[Element]) -> list[Element]:
    """Return the checks with names in snake case. A repeated name gets the check's position."""
    checks_by_name: dict[str, Element] = {}
    for position, check in enumerate(checks, 1):
        name = snake_case(check["name"])
        if name in checks_by_name:
            name = f"{name}_{position}"
        checks_by_name[name] = check | {"name": name}
    return list(checks_by_name.values())


def _drop_nones(keys: Element) -> Element:
    """Return the keys whose value is not None. A null custom property thus removes its key."""
    return {key: value for key, value in keys.items() if value is not None}
