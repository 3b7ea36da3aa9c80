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
        self.sales, self.web = Shop(self.root / "sales"), Shop(self.root / "web-shop")
        self.orders()
        self.totals()
        self.best()
        self.site("gold_best")

    def policy(self, **keys):
        self.write("governance.yaml", keys)

    def orders(self, spec=ORDERS, **silver):
        self.sales.bronze("orders", ORDERS, table={"classification": "confidential"})
        self.sales.silver("orders", "bronze_orders", spec, merge_keys=["order_id"], table=silver)

    def totals(self, sql=None, spec=TOTALS, inputs=("silver_orders",), **keys):
        self.sales.gold("totals", inputs, spec, sql or TOTALS_SQL.format(inputs[0]), **keys)

    def best(self, sql=None, **entry):
        entry = FROM_SALES | entry
        sql = (
            sql
            or f"SELECT max_by(region, amount) AS region FROM `{entry['domain']}`.{entry['entity']}"
        )
        self.web.gold("best", [entry], "region STRING", sql)

    def site(self, *inputs):
        self.web.consumer("site", *inputs, owner="web@example.com")

    def elsewhere(self, inputs=("silver_orders",), called_by=(), **output):
        """A flow of sales that another tool runs, and that the site reads."""
        output = {"entity": "gold_export", "tier": "gold"} | output
        contract = {"inputs": [{"entity": name} for name in inputs], "outputs": [output]}
        settings = {"data_contract": contract, "flow_dependencies": {"called_by": list(called_by)}}
        self.sales.write("flows/gold/nightly-export/settings.yaml", settings)
        self.site("gold_best", {"entity": output["entity"], "domain": "sales"})

    def report(self, today=None):
        return evaluate(inspect_project(self.root), today)

    def findings(self, today=None):
        return sorted((f.rule, f.severity, f.entity) for f in self.report(today).findings)


def large_mesh(root, domains=10, feeds=10):
    """Three entities a feed. Every third Gold also reads another domain's."""
    project, choose = Shop(root), random.Random(7)
    names = [f"domain_{number}" for number in range(domains)]
    project.write("dkops.yaml", {"domains": names})
    for number, name in enumerate(names):
        domain = Shop(project.root / name)
        for feed in range(feeds):
            level = choose.choice(["public", "internal", "internal", "confidential"])
            domain.bronze(f"orders_{feed}", ORDERS, table={"classification": level})
            domain.silver(
                f"orders_{feed}", f"bronze_orders_{feed}", ORDERS, merge_keys=["order_id"]
            )
            inputs, sql = [f"silver_orders_{feed}"], TOTALS_SQL.format(f"silver_orders_{feed}")
            if number and feed % 3 == 0:
                other = {
                    "entity": f"gold_totals_{choose.randrange(feeds)}",
                    "domain": choose.choice(names[:number]),
                }
                inputs, sql = (
                    [*inputs, other],
                    f"{sql} UNION ALL SELECT * FROM {other['domain']}.{other['entity']}",
                )
            domain.gold(f"totals_{feed}", inputs, TOTALS, sql)
        domain.consumer("report", *(f"gold_totals_{feed}" for feed in range(feeds - 1)))
    return project
