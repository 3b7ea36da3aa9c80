# Databricks notebook source
# The task of the job in databricks.yml. It is a notebook because a job's list of libraries cannot
# say --no-deps, and dkops-assets has to be installed without PySpark. NOT RUN on Databricks.

# COMMAND ----------

# MAGIC %pip install --requirement ../../docs/requirements-client.txt

# COMMAND ----------

# MAGIC %pip install --no-deps ../.. dagster-pyspark

# COMMAND ----------

# MAGIC %restart_python

# COMMAND ----------

import os
import tempfile

from databricks.sdk.runtime import dbutils

from dkops_assets.cli.main import dkops

project = dbutils.widgets.get("project")
env = dbutils.widgets.get("env")

# Dagster's run history needs a local disk. No table depends on it.
os.environ["DAGSTER_HOME"] = tempfile.mkdtemp()

# The command runs in this process, which has the workspace's Spark session. It always ends with
# SystemExit, which a notebook can take for a failure even if the status is 0.
try:
    dkops(["run", "--project", project, "--env", env], prog_name="dkops")
except SystemExit as ending:
    if ending.code:
        raise RuntimeError(f"`dkops run` ended with status {ending.code}. See above.") from None
