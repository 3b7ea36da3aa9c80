# The Dagster instance that the code location, the daemon and the webserver share.
storage:
  postgres:
    postgres_db:
      # Without the driver's name, SQLAlchemy 2.1 looks for one that dagster-postgres does not install.
      scheme: postgresql+psycopg2
      hostname: 127.0.0.1
      port: {env: POSTGRES_PORT}
      db_name: dagster
      username: dagster
      password: {env: POSTGRES_PASSWORD}

concurrency:
  runs: {max_concurrent_runs: 4}
  # Each table has a pool. With one slot, a second run that wants the table queues in Dagster.
  pools: {default_limit: 1, granularity: op}

run_monitoring:
  enabled: true
  poll_interval_seconds: 15
  # Without this, a run that was killed would never give up its table's slot.
  free_slots_after_run_end_seconds: 30
  # A run that hangs is failed after 12 hours. Raise this if a run of yours can take longer.
  max_runtime_seconds: 43200

retention:
  sensor: {purge_after_days: {skipped: 1, failure: 30, success: 30}}

telemetry: {enabled: false}
nux: {enabled: false}
