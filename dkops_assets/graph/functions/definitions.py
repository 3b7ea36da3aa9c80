"""A project's functions and variables, and the one method that expands them in a piece of SQL."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from sqlglot import exp

from dkops_assets.contracts.variables import Value
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.functions.built_in import SPARK_FUNCTIONS, is_built_in, may_be_built_in
from dkops_assets.graph.functions.calls import Call, Function, replace_calls
from dkops_assets.graph.functions.markers import replace_variables
from dkops_assets.graph.functions.sql_text import SqlText
from dkops_assets.graph.sql.parser import BadSql, parse_expression


@dataclass(frozen=True)
class FunctionFile:
    """A file under `functions/`.

    Attributes:
        name: The function's name in lower case, which is the file's.
        domain: The domain whose SQL may call the function. None if all may.
        label: The file's path, as messages show it.
        load: Returns the function, or None if the file has a mistake.
    """

    name: str
    domain: str | None
    label: str
    load: Callable[[], Function | None]


@dataclass(frozen=True)
class Definitions:
    """What a project's SQL may use besides Spark's own functions.

    Attributes:
        variables: The value of each variable in the chosen environment.
        files: The functions' files, by name. Several domains may use one name.
        registered: Patterns for the names of further functions that the project's Spark has.
    """

    variables: Mapping[str, Value] = field(default_factory=dict)
    files: Mapping[str, list[FunctionFile]] = field(default_factory=dict)
    registered: tuple[str, ...] = ()

    def expand(self, text: str, domain: str | None, is_ad_hoc: bool = False) -> str:
        """Return SQL with each variable and each call of a user's function replaced.

            definitions.expand("is_late(delay) AND hub = :hub", "sales")

        SQL that uses neither is returned unchanged, even if it cannot be parsed.

        Args:
            text: A query or an expression.
            domain: The domain that the SQL belongs to. None sees only the project's own functions.
            is_ad_hoc: The SQL was typed into a command. It may then call any domain's function,
                and write `sales.is_late(...)` to choose one.

        Raises:
            BadSql: A variable or a function is unknown, a call is wrong, or the SQL is a template.
        """
        try:
            sql = SqlText(text)
        except BadSql:
            return text  # whoever parses it says why
        _refuse_templates(sql)
        if ":" in sql.words:
            sql = SqlText(replace_variables(sql, self.variables))
        calls = self._find_calls(sql, domain, is_ad_hoc)
        return replace_calls(sql, calls) if calls else sql.text

    def _find_calls(self, sql: SqlText, domain: str | None, is_ad_hoc: bool) -> list[Call]:
        """Return the calls of users' functions, or raise BadSql for a call of an unknown one."""
        names = [
            index
            for index in sql.list_called_names()
            if not is_built_in(sql.name(index)) and (is_ad_hoc or sql.word(index - 1) != ".")
        ]
        if not names:
            return []
        ours = [index for index in names if sql.name(index) in self.files]
        tree = sql.parse(hidden_calls=ours)
        if not tree:
            if ours:
                parse_expression(sql.text)  # raises the error that says where
            return []
        # Only the tree tells a call from, say, the name and columns of a CTE.
        nodes = {node.meta.get("start"): node for node in tree.find_all(exp.Anonymous)}
        calls = []
        for index in names:
            node = nodes.get(sql.tokens[index].start)
            is_qualified = sql.word(index - 1) == "."
            if not node:
                continue
            file = self._find_file(sql, index, domain, is_ad_hoc)
            if file:
                function = file.load()
                if not function:
                    message = f"calls {file.name}, which has a mistake. Mend {file.label}."
                    raise BadSql(message, sql.line(index))
                start = index - 2 if is_qualified else index
                span = range(start, sql.find_closing(index + 1) + 1)
                calls.append(Call(function, span, index + 1, node))
            elif not is_qualified and not isinstance(node.parent, exp.Table):
                self._require_registered(sql.name(index), domain, is_ad_hoc, sql.line(index))
        return calls

    def _find_file(
        self, sql: SqlText, index: int, domain: str | None, is_ad_hoc: bool
    ) -> FunctionFile | None:
        """Return the file of the function that a token names, if the SQL may call one."""
        files = self.files.get(sql.name(index), [])
        if sql.word(index - 1) == ".":
            owner = sql.name(index - 2)
            return next((file for file in files if (file.domain or "").lower() == owner), None)
        for visible in (domain, None):
            for file in files:
                if file.domain == visible:
                    return file
        if not is_ad_hoc or not files:
            return None
        if len(files) > 1:
            choices = " or ".join(f"{file.domain}.{file.name}" for file in files)
            message = f"calls {files[0].name}, which several domains define. Write {choices}."
            raise BadSql(message, sql.line(index))
        return files[0]

    def _require_registered(
        self, name: str, domain: str | None, is_ad_hoc: bool, line: int
    ) -> None:
        """Raise BadSql unless the project says that its Spark has a function of this name."""
        is_listed = any(fnmatchcase(name, pattern.lower()) for pattern in self.registered)
        if is_listed or may_be_built_in(name):
            return
        if name in self.files:
            file = self.files[name][0]
            raise BadSql(
                f"calls {name}, which only the domain {file.domain} may call. To share it, move "
                f"{file.label} to the project's own functions/.",
                line,
            )
        visible = [
            other
            for other, files in self.files.items()
            if is_ad_hoc or any(file.domain in (domain, None) for file in files)
        ]
        hint = did_you_mean(name, [*visible, *sorted(SPARK_FUNCTIONS)])
        raise BadSql(
            f'calls "{name}", which is no function.{hint} Define it in functions/{name}.sql or, if '
            'your Spark has it, list it under "registered_functions" in dkops.yaml.',
            line,
        )


def _refuse_templates(sql: SqlText) -> None:
    """Raise BadSql for Jinja's `{{`, `{%` or `{#` outside a string or a comment."""
    for index, word in enumerate(sql.words):
        start = sql.tokens[index].start
        opening = sql.text[start : start + 2]
        if word.startswith("{") and opening in ("{{", "{%", "{#"):
            raise BadSql(
                f'has "{opening}", and SQL here is no template. For ref(), write the entity\'s '
                'name. For var(), write :name and set it under "vars" in dkops.yaml. For a macro, '
                "write functions/NAME.sql.",
                sql.line(index),
            )
