"""Plans the writes of Bronze tables: finds what is new in a source, reads it and judges it.

Nothing here writes a table or saves state. A plan is a generator: it yields each write, the runner
performs it, and the plan goes on with a new view of the table. A plan yields its warnings and
counts in the same way, as `Remarks`.

A load of files passes through these modules, in this order:

- `planner` is what the runner calls. It chooses between files and a source that Spark reads.
- `ledger/` brings the ledger, the list of a table's deliveries, up to date.
- `backfill/` gives earlier rows the values of columns that were declared later.
- `feed_load` has `landing/` find the new files, and divides them into batches.
- `batch_load` plans the one commit of a batch, and has `staging/` turn its files into Parquet.
- `delivery` has `verdicts/` judge the staged records and `expectations/` their numbers, and
  describes their write.
- `refusals` notes the deliveries at fault if the batch is refused, and names the ways out.
- `batch_change` numbers the batch, and adds to the write the rows that it takes out.

`streams/` loads Kafka, Delta tables and Auto Loader, and joins that path at `delivery`. `repairs/`
reloads, retracts and restores deliveries. `erasure/` finds the records of erased subjects.
`periods/` finds the periods that have no delivery. `promotions` tells how Silver reads the table.
"""
