"""Projects of several domains, for the tests of governance."""

import random

from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.project import inspect_project
from tests.support import Shop

ORDERS = "order_id LONG!; region STRING; amount DOUBLE"
TOTALS = "region STRING; amount DOUBLE"
TOTALS_SQL = "SELECT region, sum(amount) AS amount FROM {} GROUP BY region"
FROM_SALES = {"entity": "gold_totals", "domain": "sales"}


class Mesh(Shop):
    """A project of two domains that has no findings, until a test rewrites a part of it.

    sales.bronze_orders > silver_orders > gold_totals > web-shop.gold_best > the consumer site
    """

    def __init__(self, root):
        super().__init__(root)
        self.write("dkops.yaml", {"domains": ["sales", "web-shop"]})
        self.sales = Shop(self.root / "sales")
        self.web = Shop(self.root / "web-shop")
        self.orders()
        self.totals()
        self.best()
        self.site("gold_best")

    def policy(self, **keys):
        """Write governance.yaml with these keys."""
        self.write("governance.yaml", keys)

    def orders(self, spec=ORDERS, **silver):
        """Write bronze_orders and silver_orders of sales. Keywords go to Silver's table."""
        self.sales.bronze("orders", ORDERS, table={"classification": "confidential"})
        self.sales.silver("orders", "bronze_orders", spec, merge_keys=["order_id"], table=silver)

    def totals(self, sql=None, spec=TOTALS, inputs=("silver_orders",), **keys):
        """Write gold_totals of sales, which by default sums its first input by region."""
        self.sales.gold("totals", inputs, spec, sql or TOTALS_SQL.format(inputs[0]), **keys)

    def best(self, sql=None, **entry):
        """Write gold_best of web-shop. Keywords change the entry of its input from sales."""
        entry = FROM_SALES | entry
        if not sql:
            source = f"`{entry['domain']}`.{entry['entity']}"
            sql = f"SELECT max_by(region, amount) AS region FROM {source}"
        self.web.gold("best", [entry], "region STRING", sql)

    def site(self, *inputs):
        """Write the consumer site of web-shop."""
        self.web.consumer("site", *inputs, owner="web@example.com")

    def elsewhere(self, inputs=("silver_orders",), called_by=(), **output):
        """Write a flow of sales that another tool runs, and let the site read its output."""
        output = {"entity": "gold_export", "tier": "gold"} | output
        contract = {"inputs": [{"entity": name} for name in inputs], "outputs": [output]}
        settings = {"data_contract": contract, "flow_dependencies": {"called_by": list(called_by)}}
        self.sales.write("flows/gold/nightly-export/settings.yaml", settings)
        self.site("gold_best", {"entity": output["entity"], "domain": "sales"})

    def report(self, today=None):
        """Return the governance report of the project as it is now."""
        return evaluate(inspect_project(self.root), today)

    def findings(self, today=None):
        """Return the findings as sorted tuples of rule, severity and entity."""
        findings = self.report(today).findings
        return sorted((finding.rule, finding.severity, finding.entity) for finding in findings)


def large_mesh(root, domains=10, feeds=10):
    """Write a project of many domains, with a Bronze, a Silver and a Gold for each feed.

    Every third Gold also reads the Gold of an earlier domain. The project is the same each time.
    """
    project = Shop(root)
    rng = random.Random(7)
    names = [f"domain_{number}" for number in range(domains)]
    project.write("dkops.yaml", {"domains": names})
    for number, name in enumerate(names):
        domain = Shop(project.root / name)
        for feed in range(feeds):
            table = f"orders_{feed}"
            level = rng.choice(["public", "internal", "internal", "confidential"])
            domain.bronze(table, ORDERS, table={"classification": level})
            domain.silver(table, f"bronze_{table}", ORDERS, merge_keys=["order_id"])
            inputs = [f"silver_{table}"]
            sql = TOTALS_SQL.format(f"silver_{table}")
            if number and feed % 3 == 0:
                other_entity = f"gold_totals_{rng.randrange(feeds)}"
                other_domain = rng.choice(names[:number])
                inputs.append({"entity": other_entity, "domain": other_domain})
                sql += f" UNION ALL SELECT * FROM {other_domain}.{other_entity}"
            domain.gold(f"totals_{feed}", inputs, TOTALS, sql)
        domain.consumer("report", *(f"gold_totals_{feed}" for feed in range(feeds - 1)))
    return project
