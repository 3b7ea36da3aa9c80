"""Lets an environment with `defer_to` build only what differs from another, and read the rest.

The environment that is deferred to is called *production* here, whatever its name. A table that is
read there is *deferred*, and one that is built here is an *own* table.

    decision     says which tables are deferred. An `Engine` attaches it to its project, so that
                 `project.reference_to` leads every reader to the right lake.
    differences  compares one entity's contracts with what built production's table.
    own_tables   keeps own tables from outliving what they were built on.
    bronze_copy  starts an own Bronze table from production's deliveries.
"""
