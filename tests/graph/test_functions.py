"""Functions and variables as `dkops check` sees them: mistakes, scope, recipes and lineage."""

from itertools import product

import pytest
from sqlglot.dialects.dialect import Dialect

from dkops_assets.governance.evaluation import evaluate
from dkops_assets.governance.git_history import load_project_at
from dkops_assets.graph.flows.recipe import build_recipe
from dkops_assets.graph.functions.body import parse_body
from dkops_assets.graph.functions.statement import parse_statement
from dkops_assets.graph.project import inspect_project
from dkops_assets.graph.sql.lineage import find_column_sources
from dkops_assets.graph.sql.parser import DIALECT, BadSql
from tests.governance.test_breaking_changes import commit
from tests.mesh import Mesh
from tests.operations.erasure.searching import marked
from tests.support import columns

LATE = "CAST(CAST(delay AS LONG) > 15 AS BOOLEAN)"
HOME = {"name": "home", "type": "STRING"}


def define(shop, name, rest):
    shop.write(f"functions/{name}.sql", f"CREATE FUNCTION {name}{rest}")


def mistakes(shop, env=None):
    return [str(mistake) for mistake in inspect_project(shop.root, env).mistakes]


def expand(shop, text, env=None):
    return inspect_project(shop.root, env).graph.definitions.expand(text, None)


@pytest.fixture
def flights(shop):
    shop.write("dkops.yaml", {"vars": {"hub": "Lima", "n": 3, "none": [], "end": 1}})
    define(shop, "is_late", "(delay LONG) RETURNS BOOLEAN RETURN delay > 15")
    define(shop, "square", "(x DOUBLE, unused INT DEFAULT 0) RETURNS DOUBLE RETURN x * x")
    shop.bronze("f", "id LONG; delay LONG; hub STRING")
    return shop


@pytest.mark.parametrize(
    ("written", "expanded"),
    [
        ("is_late(delay)", LATE),
        ("IS_LATE /* c */ (\n  delay -- late\n) OR x", f"{LATE}\n\n OR x"),
        ("SELECT is_late(delay), 1 FROM t", f"SELECT {LATE} AS `is_late(delay)`, 1 FROM t"),
        (
            "SELECT DISTINCT a IS DISTINCT FROM max(is_late(delay)) FROM t",
            f"SELECT DISTINCT a IS DISTINCT FROM max({LATE}) "
            "AS `a IS DISTINCT FROM max(is_late(delay))` FROM t",
        ),
        ("SELECT is_late(delay) late FROM t", f"SELECT {LATE} late FROM t"),
        ("CASE WHEN a=:n THEN :hub ELSE:hub END", "CASE WHEN a=3 THEN 'Lima' ELSE 'Lima' END"),
        ("SELECT :end FROM t LIMIT :n OFFSET :n", "SELECT 1 FROM t LIMIT 3 OFFSET 3"),
        ("a BETWEEN :n AND :end", "a BETWEEN 3 AND 1"),
        (
            "SELECT a, :n, b FROM t GROUP BY ROLLUP(a, :n), f.g(a, :n) ORDER BY (:n) DESC LIMIT :n",
            "SELECT a, 3, b FROM t GROUP BY ROLLUP(a, (3 + 0)), f.g(a, 3) "
            "ORDER BY ((3 + 0)) DESC LIMIT 3",
        ),
    ],
)
def test_a_call_or_a_variable_is_replaced_and_lines_stay(flights, written, expanded):
    assert expand(flights, written) == expanded


@pytest.mark.parametrize(
    "text",
    [
        "doc:hub, doc :hub, f.doc:hub.n, a[0]:hub, parse_json(x):hub, `a b`:hub, offset:n, t.on :n",
        "x::hub, CAST(x AS STRUCT<a:hub, from :n, b: ARRAY<STRUCT<end:n>>>)",
        "':hub {{ is_late(1)', \":hub\", `:hub` -- :hub {{ is_late(\n/* :n */",
        "WITH is_late(a) AS (SELECT 1) SELECT is_late, hub FROM is_late AS square(is_late)",
        "SELECT /*+ REPARTITION(3) */ main.udfs.is_late(a), try_mod(a, 2), h3_toparent(a, 1)",
        "SELECT a FROM t TABLESAMPLE (1 PERCENT) REPEATABLE (1) GROUP BY GROUPING SETS ((a))",
        "SELECT is_account_group_member('a'), identifier('a') FROM t GROUP BY ROLLUP(a)",
        "'not closed",
    ],
)
def test_what_only_looks_like_a_call_or_a_variable_stays(flights, text):
    assert expand(flights, text) == text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("is_lat(delay)", 'no function. Did you mean "is_late"?'),
        ("coalesec(a, b)", 'Did you mean "coalesce"?'),
        ("is_late()", 'is_late(delay LONG) without "delay"'),
        ("is_late(1, 2)", "with 2 argument(s). It takes 1."),
        ("is_late(dealy => 1)", 'Did you mean "delay"?'),
        ("square(1, x => 1)", '"x" twice'),
        ("square(x => 1, 2)", "plain argument after a named one"),
        ("is_late(DISTINCT a)", "takes plain values"),
        ("is_late(*)", "takes plain values"),
        ("is_late(a) OVER ()", "takes plain values"),
        ("square(1 + rand())", 'passes rand() to square(x DOUBLE, unused INT), which uses "x"'),
        ("square(main.udfs.draw())", "passes draw()"),
        ("square(1, count(*))", 'never uses "unused"'),
        ("a = :hbu", 'no variable. Did you mean "hub"?'),
        ("a IN (:none)", "array_contains(:none, value)"),
        ("{{ var('hub') }}", "write :name"),
        ("{% if a %} 1", "no template"),
    ],
)
def test_a_wrong_use_is_reported_at_its_line_in_a_query(flights, text, said):
    query = f"SELECT is_late(\n  delay) AS x,\n  {text} AS y\nFROM bronze_f"
    flights.gold("out", ["bronze_f"], "x BOOLEAN", query)
    [mistake] = mistakes(flights)
    assert mistake.startswith("flows/gold/out/query.sql:3: ")
    assert said in mistake


@pytest.mark.parametrize(
    ("name", "rest", "line", "said"),
    [
        ("f", "(a INT) RETURNS INT\nRETURN a +\n delay", 3, '"delay" is not a parameter'),
        ("f", "(a INT) RETURNS INT\nRETURN f(a)", 2, "calls itself: f -> f"),
        ("f", "(a INT) RETURNS INT\nRETURN (SELECT max(id) FROM t)", 2, "read a table"),
        ("f", "(a INT) RETURNS INT\nRETURN try_sum(a)", 2, "cannot hold an aggregate"),
        ("f", "(a INT) RETURNS INT\nRETURN a +\n:nope", 3, "no variable"),
        ("f", "(a INT) RETURNS INT\nRETURN a +\nnope(a)", 3, "no function"),
        ("f", "(a INT) RETURNS INT\nRETURN a +", 2, "cannot be parsed"),
        ("f", "(a INT) RETURNS INT RETURN", 1, "one SQL expression"),
        ("f", "(a INT,\n b INT DEFAULT a) RETURNS INT RETURN a", 2, '"a" is not a parameter'),
        ("f", "(a INT, A INT) RETURNS INT RETURN a", 1, "two parameters"),
        ("f", "(a INT,\n current_date DATE) RETURNS DATE RETURN current_date", 2, "a word of SQL"),
        ("f", "(a INT) RETURNS INT\nRETURN list[a]", 2, '"list" is not a parameter'),
        ("f", ".hide(a INT) RETURNS INT RETURN a", 1, "move it out of functions/"),
        ("f", "(a) RETURNS INT RETURN a", 1, "a name and a type"),
        ("f", "(a INT RETURNS INT RETURN a", 1, "is not closed"),
        ("f", "(\na STRNG) RETURNS INT RETURN a", 2, 'Did you mean "STRING"?'),
        ("f", "(a INT) RETURN a", 1, "needs both RETURNS and RETURN"),
        ("f", "(a INT) RETURNS TABLE (a INT) RETURN SELECT a", 1, "mode: view"),
        ("f", "(a INT) RETURNS INT LANGUAGE PYTHON RETURN a", 1, "in SQL"),
        ("f", "(a INT) RETURNS INT RETURN a;\nDROP TABLE t", 2, "one statement"),
        ("try_mod", "(a INT) RETURNS INT RETURN a", 1, "Choose another name"),
        ("between", "(a INT) RETURNS INT RETURN a", 1, "Choose another name"),
    ],
)
def test_a_wrong_function_is_reported_at_its_line(flights, name, rest, line, said):
    define(flights, name, rest)
    [mistake] = mistakes(flights)
    assert mistake.startswith(f"functions/{name}.sql:{line}: ")
    assert said in mistake


def test_no_parameter_is_left_for_a_callers_column_to_fill():
    """Each word that sqlglot knows is refused as a name, or else is found wherever it stands."""
    dialect = Dialect.get_or_raise(DIALECT)
    words = [*dialect.tokenizer_class.KEYWORDS, *dialect.parser_class.NO_PAREN_FUNCTION_PARSERS]
    missed = []
    for word, form in product(filter(str.isidentifier, words), ("@", "@ - 1", "f(@, 1)", "@[0]")):
        text = f"CREATE FUNCTION g({word} INT) RETURNS INT RETURN {form.replace('@', word)}"
        try:
            body = parse_body(parse_statement(text, "g").body.text, "g", [word.lower()])
        except BadSql:
            continue
        if len(body.mentions) != 1:
            missed.append(text)
    assert not missed


def test_a_function_has_its_files_name_and_no_circle(flights):
    flights.write("functions/other.sql", "CREATE FUNCTION f() RETURNS INT RETURN 1")
    define(flights, "ping", "() RETURNS INT RETURN pong()")
    define(flights, "pong", "() RETURNS INT RETURN ping()")
    assert mistakes(flights) == [
        'functions/other.sql:1: defines "f". Call the file f.sql, or the function other.',
        "functions/pong.sql:1: calls itself: ping -> pong -> ping. A function cannot be recursive.",
        "functions/ping.sql:1: calls pong, which has a mistake. Mend functions/pong.sql.",
    ]


def test_a_function_file_is_read_as_windows_saves_it(flights):
    text = "-- Café\r\ncreate or replace function IS_LATE(delay LONG)\r\nreturns BOOLEAN\r\n"
    flights.write("functions/is_late.sql", f"{text}return delay > 15;\r\n".encode("utf-16"))
    assert expand(flights, "is_late(delay)") == LATE


def test_nested_calls_cannot_grow_without_end(flights):
    with pytest.raises(BadSql, match="expands to over 200,000 characters"):
        expand(flights, "square(" * 14 + "x" + ")" * 14)


def test_a_mistake_in_a_contract_names_its_key(flights):
    flights.silver("f", "bronze_f", "id LONG; late BOOLEAN", select={"late": "is_lat(delay)"})
    [mistake] = mistakes(flights)
    assert mistake.startswith('ingestion/silver/f.json:10: select.late: calls "is_lat"')


def test_functions_that_spark_may_have_are_no_mistake(shop):
    shop.bronze("f", "id LONG", filter="geo_near(id)")
    assert "registered_functions" in mistakes(shop)[0]
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"remote": "sc://localhost"}}}})
    assert not mistakes(shop)
    define(shop, "one", "() RETURNS INT RETURN 1")
    assert "registered_functions" in mistakes(shop)[0]
    shop.write("dkops.yaml", {"registered_functions": ["GEO_*"]})
    assert not mistakes(shop)


def test_a_domains_function_is_its_own(tmp_path):
    mesh = Mesh(tmp_path)
    define(mesh, "rate", "() RETURNS INT RETURN 2")
    define(mesh.sales, "net", "() RETURNS INT RETURN rate()")
    mesh.best("SELECT string(net()) AS region FROM sales.gold_totals")
    assert "only the domain sales may call" in mistakes(mesh)[0]

    define(mesh.web, "net", "() RETURNS INT RETURN 3")
    definitions = mesh.project().graph.definitions
    assert definitions.expand("net()", "sales") == "CAST(CAST(2 AS INT) AS INT)"
    assert definitions.expand("`web-shop`.net()", None, is_ad_hoc=True) == "CAST(3 AS INT)"
    with pytest.raises(BadSql, match=r"Write sales\.net or"):
        definitions.expand("net()", None, is_ad_hoc=True)

    define(mesh.sales, "rate", "() RETURNS INT RETURN 4")
    assert mistakes(mesh) == [
        'sales/functions/rate.sql:1: "rate" is also defined in functions/rate.sql. Rename one.'
    ]


def test_an_external_domain_may_use_what_only_its_own_project_defines(tmp_path):
    mesh = Mesh(tmp_path)
    mesh.write("dkops.yaml", {"domains": [{"path": "sales", "external": True}, "web-shop"]})
    mesh.totals("SELECT region, theirs(amount, :rate) AS amount FROM silver_orders")
    assert not mistakes(mesh)


def test_an_environment_overrides_a_variable(shop):
    environments = {"local": {}, "prod": {"vars": {"hub": "${HUB}{path.x}", "n": None}}}
    shop.write("dkops.yaml", {"vars": {"hub": "Lima", "n": 1}, "environments": environments})
    assert expand(shop, ":hub, :n") == "'Lima', 1"
    assert expand(shop, ":hub, :n", "prod") == "'$\\u007BHUB}{path.x}', NULL"
    assert not mistakes(shop, "prod")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("vars:\n  a: {b: 1}", "vars.a: must be text, a number"),
        ("vars:\n  a: [010, 120]", "vars.a: has items of several types"),
        ("vars:\n  a-b: 1", "vars.a-b: is no name"),
        ("vars:\n  a: 1e99", "vars.a: has over 38 digits"),
        ("vars:\n  a: 2026-02-30", '"2026-02-30" is not a date'),
        ("vars: {hub: a}\nenvironments: {local: {}, prod: {vars: {hbu: b}}}", 'mean "hub"?'),
    ],
)
def test_a_wrong_variable_is_reported(shop, text, said):
    shop.write("dkops.yaml", text)
    [mistake] = mistakes(shop)
    assert mistake.startswith("dkops.yaml:2: ")
    assert said in mistake


def test_an_edit_changes_the_recipes_of_exactly_its_users(flights):
    def recipes():
        project = flights.project()
        assert not project.mistakes
        entities = project.graph.entities.values()
        return {entity.name: build_recipe(project, entity) for entity in entities}

    def changed_since(before):
        return {name for name, recipe in recipes().items() if recipe != before[name]}

    define(flights, "is_fine", "(delay LONG) RETURNS BOOLEAN RETURN NOT is_late(delay)")
    check = {"name": "fine", "expr": "is_fine(id)", "on_failure": "fail"}
    flights.silver("checked", "bronze_f", "id LONG", table={"checks": [check]})
    flights.silver("filtered", "bronze_f", "id LONG", filter="hub = :hub")
    flights.silver("filled", "bronze_f", [*columns("id LONG"), {**HOME, "default": ":hub"}])
    flights.gold("sql", ["bronze_f"], "x BOOLEAN", "SELECT is_late(delay) AS x FROM bronze_f")
    flights.gold("with", ["bronze_f"], "id LONG", python="def build(bronze_f, vars): ...")
    flights.gold("without", ["bronze_f"], "id LONG", python="def build(bronze_f): ...")
    first = recipes()
    assert flights.project().entity("silver_checked").table.checks[0].description == (
        "Each row meets `is_fine(id)`."
    )

    define(flights, "is_late", "(delay LONG) RETURNS BOOLEAN -- why\nRETURN delay\n  > 15")
    assert not changed_since(first)
    define(flights, "is_late", "(delay LONG) RETURNS BOOLEAN RETURN delay > 30")
    assert changed_since(first) == {"silver_checked", "gold_sql"}
    second = recipes()
    flights.write("dkops.yaml", {"vars": {"hub": "Quito"}})
    assert changed_since(second) == {"silver_filtered", "silver_filled", "gold_with"}


def test_lineage_masks_and_subjects_see_through_a_function(shop):
    email = {**marked("email", "STRING"), "mask": "security.hide"}
    shop.bronze("people", [email, *columns("id LONG")])
    define(shop, "tidy", "(text STRING, n LONG) RETURNS STRING RETURN lower(trim(text))")
    define(shop, "digest", "(text STRING) RETURNS STRING RETURN sha2(text, 256)")
    for name, call in {"tidy": "tidy(email, id)", "digest": "digest(email)"}.items():
        shop.gold(name, ["bronze_people"], "x STRING", f"SELECT {call} AS x FROM bronze_people")
    project = shop.project()
    tidy = project.entity("gold_tidy")

    sources = find_column_sources(project.graph, tidy)["x"]
    assert [column for _, column in sources] == ["email"]
    assert [own.column for own in project.subjects[tidy.key]] == ["x"]
    unmasked = [finding for finding in evaluate(project).findings if "mask" in finding.rule]
    assert [finding.entity for finding in unmasked] == ["gold_tidy"]


@pytest.mark.parametrize(
    ("fields", "is_subject"), [("id: BIGINT, age: LONG", True), ("age: LONG, id: LONG", False)]
)
def test_a_subject_is_followed_through_a_parameters_field(shop, fields, is_subject):
    shop.bronze("a", [marked("after", "STRUCT<id: LONG, age: LONG>", {"customer": "id"})])
    define(shop, "id_of", f"(person STRUCT<{fields}>) RETURNS LONG RETURN person.id")
    shop.gold("out", ["bronze_a"], "x LONG", "SELECT id_of(after) AS x FROM bronze_a")
    project = shop.project()
    assert (project.entity("gold_out").key in project.subjects) == is_subject


@pytest.mark.parametrize("name", ["list", "Array", "values"])
@pytest.mark.parametrize(
    "form",
    ["@[0]", "t.`@`[0]", "head_of(@)", "transform(array(t.@), @ -> @[0])[0]", "@[0]:a.@[0]"],
)
def test_a_mask_follows_an_item_of_a_column_that_is_named_like_a_list(shop, name, form):
    shop.bronze("a", [{"name": name, "type": "ARRAY<STRING>", "mask": "security.hide"}])
    define(shop, "head_of", f"({name} ARRAY<STRING>) RETURNS STRING RETURN {name}[0]")
    query = f"SELECT {form.replace('@', name)} AS x FROM bronze_a AS t"
    shop.gold("out", ["bronze_a"], "x STRING", query)
    project = shop.project()
    assert not project.mistakes
    assert "\0" not in project.entity("gold_out").kind.parsed_query.tree.sql(DIALECT)
    unmasked = [finding for finding in evaluate(project).findings if "mask" in finding.rule]
    assert [finding.entity for finding in unmasked] == ["gold_out"]


def test_the_proof_of_slices_sees_through_a_function(flights):
    def slice_by(in_query):
        source = {"entity": "bronze_f", "slice": {"late": "is_late(delay)"}}
        query = f"SELECT {in_query} AS late, count(*) AS n FROM bronze_f GROUP BY 1"
        flights.gold("out", [source], "late BOOLEAN; n LONG", query, mode="slices", slice_by="late")
        return mistakes(flights)

    assert not slice_by("is_late(delay)")
    assert "looks across slices" in slice_by("is_late(id)")[0]


def test_an_earlier_commit_is_read_with_the_functions_that_it_had(flights):
    flights.silver("f", "bronze_f", "id LONG; late BOOLEAN", select={"late": "is_late(delay)"})
    commit(flights.root)
    define(flights, "is_late", "(delay LONG) RETURNS BOOLEAN RETURN delay > 30")
    with load_project_at(flights.project(), "HEAD", flights.root) as past:
        assert past.project.entity("silver_f").ingestion.select == {"late": LATE}
