"""`dkops ls`."""

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.governance.evaluation import evaluate


@command("ls")
def ls_command(call: Invocation) -> None:
    """List the entities, and where they are stored."""
    project = call.load()
    classes, entities = evaluate(project).classification, project.graph.listed
    call.emit(
        [
            {
                "domain": key.domain,
                "entity": key.entity,
                "tier": entity.tier,
                "classification": classes.get(key),
                "location": call.redact(str(entity.place)),
                "quarantine_location": call.redact(str(entity.quarantine)),
            }
            for key, entity in entities.items()
        ]
    )
    root = f"{project.settings.root}/"
    call.table(
        ("domain", "entity", "tier", "classification", "location"),
        (
            (*key, e.tier, classes.get(key), str(e.place).removeprefix(root))
            for key, e in entities.items()
        ),
    )
