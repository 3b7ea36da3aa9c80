# A Databricks bundle with one job, which runs the project every hour on serverless compute.
# See docs/guides/run-on-databricks.md.
#
# NOT RUN: this bundle has been neither deployed nor given to `databricks bundle validate`.
bundle:
  name: dkops

sync:
  paths:
    - .
    - ../../contracts
    - ../../dkops_assets
    - ../../docs/requirements-client.txt
    - ../../pyproject.toml
    - ../../README.md

resources:
  jobs:
    dkops_run:
      name: dkops run
      # In a volume, a table's lock reaches only one driver. So two runs must never overlap.
      max_concurrent_runs: 1
      timeout_seconds: 43200
      schedule:
        quartz_cron_expression: "0 0 * * * ?"
        timezone_id: UTC
        pause_status: PAUSED
      tasks:
        - task_key: run
          notebook_task:
            notebook_path: run_project.py
            base_parameters: {project: ../../contracts, env: databricks}

targets:
  prod:
    default: true
    mode: production
    workspace:
      root_path: /Workspace/Users/${workspace.current_user.userName}/.bundle/${bundle.name}/${bundle.target}
