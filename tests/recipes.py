"""Writes the contracts of a recipe in the docs."""

import re

from tests.support import REPOSITORY


def write_recipe(shop, name, guide="load-debezium-or-dms.md", **replaced):
    page = (REPOSITORY / "docs/guides" / guide).read_text("utf-8")
    block = re.search(rf"<!-- recipe: {name} -->\n```yaml\n(.*?)```", page, re.DOTALL)[1]
    for old, new in replaced.items():
        block = block.replace(old, new)
    for document in block.split("---\n"):
        shop.write(document.partition("\n")[0].removeprefix("# "), document)
