"""Makes a table contract of each schema object, and lists what has no equivalent."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dkops_assets.authoring.odcs.quality import Element, bounds, quality_check, reference_check
from dkops_assets.authoring.odcs.server_types import known_servers
from dkops_assets.authoring.odcs.types import doubt_about, name_of, type_of, written
from dkops_assets.contracts.models.policy import Policy
from dkops_assets.contracts.names import TIERS, entity_name, snake_case
from dkops_assets.errors import ContractError

OURS = "dkops."  # the start of a custom property that holds one of our own keys
_OF_ELEMENTS = {
    "id",
    "name",
    "physicalName",
    "physicalType",
    "logicalType",
    "description",
    "customProperties",
}
_OF_ELEMENTS |= {"quality", "relationships", "properties"}
_OF_PROPERTIES = {"required", "unique", "classification", "logicalTypeOptions", "items"}
_OF_PROPERTIES |= {"primaryKey", "primaryKeyPosition", "partitioned", "partitionKeyPosition"}
_OF_DOCUMENTS = {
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
}
_UNITS = {
    "d": ("d", "day", "days"),
    "h": ("h", "hr", "hour", "hours"),
    "m": ("min", "minute", "minutes"),
}
_UNITS |= {"s": ("s", "second", "seconds"), "w": ("w", "week", "weeks")}


class Importer:
    def __init__(self, document: Element, tier: str, policy: Policy) -> None:
        self._document, self._tier, self._policy = document, tier, policy
        self._servers = known_servers(server["type"] for server in document.get("servers", ()))
        self.left_out: list[str] = []
        self.warnings: list[str] = []
        self._objects: list[Element] = [
            found for found in document.get("schema", ()) if found.get("properties")
        ]
        self._columns = {
            reference: (entity_name(tier, _table_name(found)), name_of(column))
            for found in self._objects
            for column in found["properties"]
            for reference in (
                f"{found['name']}.{column['name']}",
                f"{name_of(found)}.{name_of(column)}",
                f"schema/{found.get('id')}/properties/{column.get('id')}",
            )
        }

    def tables(self) -> list[Element]:
        document, names = self._document, [_table_name(found) for found in self._objects]
        if not names:
            raise ContractError("schema: no object has properties, so there is no table to write.")
        if twice := next(
            (name for name in names if [*map(str.lower, names)].count(name.lower()) > 1), None
        ):
            raise ContractError(
                f'schema: two objects would be the table "{twice}". Give each its own physicalName.'
            )
        self._leave("", document, _OF_DOCUMENTS | {"tags"})
        self.left_out += [
            f"{o['name']} (it has no properties)"
            for o in document["schema"]
            if not o.get("properties")
        ]
        tables, agreements = (
            list(map(self._table, self._objects)),
            document.get("slaProperties", ()),
        )
        unused = (
            sla for sla in agreements if not any(_freshness(sla, found) for found in self._objects)
        )
        self.left_out += dict.fromkeys(f"slaProperties.{sla['property']}" for sla in unused)
        return tables

    def _table(self, found: Element) -> Element:
        name, properties = _table_name(found), found["properties"]
        self._leave(name, found, _OF_ELEMENTS | {"tags"})
        tags = (
            tag.partition("=") for tag in (*self._document.get("tags", ()), *found.get("tags", ()))
        )
        agreed = (_freshness(sla, found) for sla in self._document.get("slaProperties", ()))
        own = self._own_keys(name, found)
        table = {
            "name": name,
            "comment": found.get("description"),
            "owner": _owner(self._document.get("team")),
            "classification": self._classification(name, properties),
            "tags": {key: value for key, _, value in tags},
            "freshness": next(filter(None, agreed), None),
            "primary_key": _in_position(properties, "primaryKey", "primaryKeyPosition"),
            "partitions": _in_position(properties, "partitioned", "partitionKeyPosition"),
            "checks": None if "checks" in own else _named_apart(self._checks(name, found)),
        }
        table = {key: value for key, value in table.items() if value} | own
        if table.get("classification") and (least := self._classification(name, properties)):
            table["classification"] = max(
                filter(None, [self._policy.known(str(table["classification"])), least]),
                key=self._policy.rank,
            )
        table = _in_tier(table, self._tier) | {"name": name}
        table["columns"] = [self._column(name, column) for column in properties]
        return {key: value for key, value in table.items() if value is not None}

    def _column(self, table: str, found: Element) -> Element:
        place = f"{table}.{name_of(found)}"
        self._leave(place, found, _OF_ELEMENTS | _OF_PROPERTIES)
        self._leave_nested(place, found)
        self._note_doubt(place, found)
        column: Element = {"name": name_of(found), "type": written(type_of(found, self._servers))}
        column |= {"nullable": False} if found.get("required") else {}
        column |= {"comment": found["description"]} if found.get("description") else {}
        return {
            key: value
            for key, value in (column | self._own_keys(place, found)).items()
            if value is not None
        }

    def _note_doubt(self, place: str, found: Element) -> None:
        doubt = doubt_about(found, self._servers)
        is_ours = any(
            entry["property"] == f"{OURS}type" for entry in found.get("customProperties", ())
        )
        if doubt and not is_ours:
            self.warnings.append(f"{place}: {doubt}")

    def _leave_nested(self, place: str, found: Element) -> None:
        """Only a whole column can be required or checked."""
        inner = {f"{place}.{name_of(field)}": field for field in found.get("properties", ())}
        for at, field in (
            inner | ({f"{place}.items": found["items"]} if found.get("items") else {})
        ).items():
            rules = [
                key for key in ("required", "unique", "quality", "relationships") if field.get(key)
            ]
            rules += [key for key in field.get("logicalTypeOptions", {}) if key != "format"]
            self.left_out += [f"{at}.{key}" for key in rules]
            self._note_doubt(at, field)
            self._leave_nested(at, field)

    def _own_keys(self, place: str, element: Element) -> Element:
        custom = {
            entry["property"]: entry["value"] for entry in element.get("customProperties", ())
        }
        self.left_out += [
            f"{place}.customProperties.{key}" for key in custom if not key.startswith(OURS)
        ]
        return {
            key.removeprefix(OURS): value for key, value in custom.items() if key.startswith(OURS)
        }

    def _classification(self, table: str, properties: list[Element]) -> str | None:
        """That of its most restricted column. A class that the policy lacks may be any, so it counts as the highest."""
        policy, classes = self._policy, set(_classes(properties))
        if unknown := sorted(name for name in classes if not policy.known(name)):
            highest = policy.classifications[-1]
            self.warnings.append(
                f"{table}: the policy has no class {', '.join(unknown)}, so the table is {highest}."
            )
            return highest
        return policy.known(max(classes, key=policy.rank, default=None))

    def _checks(self, table: str, found: Element) -> Iterator[Element]:
        is_whole, keys = (
            self._tier != "bronze",
            _in_position(found["properties"], "primaryKey", "primaryKeyPosition"),
        )
        for element in (*found["properties"], found):
            column = None if element is found else name_of(element)
            rules = [*element.get("quality", ())]
            rules += (
                [{"metric": "duplicateValues", "mustBe": 0}]
                if element.get("unique") and keys != [column]
                else []
            )
            is_text = bool(column) and type_of(element, self._servers).kind == "STRING"
            made = [
                (
                    f"quality.{rule.get('metric') or rule.get('type')}",
                    quality_check(rule, column, is_whole, is_text),
                )
                for rule in rules
            ]
            made += bounds(column or "", element.get("logicalTypeOptions", {}), is_text)
            for link in element.get("relationships", ()):
                targets, sources = (_listed(link.get(side, ())) for side in ("to", "from"))
                columns = (
                    [column]
                    if column
                    else [self._columns.get(source, ("", ""))[1] for source in sources]
                )
                check = (
                    reference_check(columns, targets, self._columns)
                    if is_whole and all(columns)
                    else None
                )
                made.append((f"relationships (to {', '.join(targets)})", check))
            self.left_out += [
                ".".join(filter(None, (table, column, what))) for what, check in made if not check
            ]
            yield from (check for _, check in made if check)

    def _leave(self, place: str, element: Element, used: set[str]) -> None:
        self.left_out += [
            f"{place}.{key}".lstrip(".")
            for key, value in element.items()
            if value and key not in used
        ]


def _table_name(found: Element) -> str:
    name = name_of(found)
    return name if re.fullmatch(r"[^\W_][\w-]*", name) else snake_case(name) or "table"


def _in_tier(table: Element, tier: str) -> Element:
    """A table that was exported from another tier may name that one in two keys."""
    if re.fullmatch(rf"\{{catalog\.({'|'.join(TIERS)})\}}", str(table.get("catalog"))):
        table["catalog"] = f"{{catalog.{tier}}}"
    if (
        isinstance(properties := table.get("properties"), dict)
        and str(properties.get("layer", tier)).lower() != tier
    ):
        table["properties"] = properties | {"layer": tier}
    return table


def _listed(value: Any) -> list[str]:
    return [text.lstrip("/") for text in ([value] if isinstance(value, str) else value)]


def _classes(properties: Iterable[Element]) -> Iterator[str]:
    for found in properties:
        yield from filter(None, [found.get("classification")])
        yield from _classes([*found.get("properties", ()), *filter(None, [found.get("items")])])


def _in_position(properties: list[Element], flag: str, position: str) -> list[str]:
    chosen = [found for found in properties if found.get(flag)]
    return [name_of(found) for found in sorted(chosen, key=lambda found: found.get(position, -1))]


def _owner(team: Any) -> str | None:
    if isinstance(team, dict) and team.get("name"):
        return str(team["name"])
    members = (team.get("members", ()) if isinstance(team, dict) else team) or ()
    return next(
        (
            m["username"]
            for m in members
            if m.get("role", "").lower() == "owner" and not m.get("dateOut")
        ),
        None,
    )


def _freshness(sla: Element, found: Element) -> str | None:
    unit = next(
        (ours for ours, spellings in _UNITS.items() if str(sla.get("unit")).lower() in spellings),
        None,
    )
    is_about_it = str(sla.get("element", found["name"])).partition(".")[0] in (
        found["name"],
        name_of(found),
    )
    is_latency = (
        sla["property"].lower() in ("latency", "ly", "freshness") and type(sla["value"]) is int
    )
    return f"{sla['value']}{unit}" if unit and is_about_it and is_latency else None


def _named_apart(checks: Iterable[Element]) -> list[Element]:
    named: dict[str, Element] = {}
    for number, check in enumerate(checks, 1):
        name = snake_case(check["name"])
        name = f"{name}_{number}" if name in named else name
        named[name] = check | {"name": name}
    return list(named.values())
