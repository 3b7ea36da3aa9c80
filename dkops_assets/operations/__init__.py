"""The work behind each command other than `dkops run`. The CLI and Dagster call it, and show it.

These files only read:
    status            `dkops status`: each table's size, and whether it is behind or stale.
    report/           `dkops report`: what is wrong now, and each table's history, as a page.
    query             `dkops sql`: a read-only query over the entities.
    trace/            `dkops trace`: the input rows, events and files behind some rows.
    duckdb_views      `dkops ls --format duckdb`: the SQL of a view of each Gold table.
    diffs/            `dkops diff`, of rows and of a consumer's files.
    view_rows         `dkops show` of a view.
    rehearsal/        what a run would change, found by making it on copies outside the lake.
    table_sample      the rows that Dagster shows of a table.
    source_tokens     the signs of change that Dagster's sensors compare.

These also write, under the same gate and locks as a run:
    plan              `dkops plan` and `dkops apply`.
    deliveries        `dkops files` and `dkops retract`.
    drop              `dkops drop`, and the warnings that name it.
    maintenance       `dkops maintain`.
    erasure/          `dkops erase` and `dkops maintain --purge`.
"""
