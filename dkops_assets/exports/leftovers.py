"""Finds the published files of consumers that were removed, or whose last export was.

Such a *former consumer* has no asset any more. It is given as a `Consumer` without exports, so that
publishing it deletes its files by the same rules as those of any removed export.
"""

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import CONSUMERS, Consumer, Key
from dkops_assets.state.published_files import (
    inspect_published_file,
    is_exported_path,
    load_published,
    stored_consumers,
)


def find_former_consumers(engine: Engine) -> list[Consumer]:
    """Return the consumers that export nothing now, and still have files on record here."""
    project = engine.project
    if project.loading_errors:  # A consumer that could not be loaded would look removed.
        return []
    exporting = {consumer.node for consumer in project.graph.consumers if consumer.exports}
    former = []
    for node in stored_consumers(engine):
        domain = project.graph.domains[node.domain]
        if domain.external or node in exporting:
            continue
        key = Key(node.domain, node.entity.removeprefix(CONSUMERS))
        consumer = Consumer(key, domain.folder / f"{node.entity}.yaml", inputs=())
        if load_published(engine, consumer).files:
            former.append(consumer)
    return former


def count_leftover_files(engine: Engine) -> dict[Key, int]:
    """Return how many files a run would delete, by the `node` of each former consumer with some.

    A file stays if someone has edited it, or if another consumer exports it now.
    """
    heirs = [consumer for consumer in engine.project.graph.consumers if consumer.exports]
    counts: dict[Key, int] = {}
    for consumer in find_former_consumers(engine):
        for path, recorded in load_published(engine, consumer).files.items():
            if any(is_exported_path(heir, path) for heir in heirs):
                continue
            present = inspect_published_file(engine.storage, path, recorded)
            if present and present.digest == recorded.digest:
                counts[consumer.node] = counts.get(consumer.node, 0) + 1
    return counts


def describe_leftover_files(engine: Engine) -> list[str]:
    """Return a warning for each former consumer whose files a run would delete."""
    with engine.errors():
        counts = count_leftover_files(engine)
    return [
        f"{node} exports nothing any more, and {count} of its files are still published. "
        "`dkops run` without --select deletes them."
        for node, count in counts.items()
    ]
