# One image for Spark and for Dagster's three services. Build it from the repository's root.
#
# NOT RUN: this image has never been built. A test lays out /app as the lines below do, and starts
# the services there.
FROM python:3.11-slim-bookworm

# Spark's scripts need `ps`.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

# dkops-assets is on no package index, so it is installed from its source.
COPY pyproject.toml README.md requirements.lock /src/
COPY dkops_assets /src/dkops_assets
RUN pip install --no-cache-dir --constraint /src/requirements.lock "/src[postgres]"

RUN useradd --create-home --uid 1000 dkops && install --directory --owner dkops /app
USER dkops
WORKDIR /app
ENV DAGSTER_HOME=/app/deploy
ENV DAGSTER_DISABLE_TELEMETRY=1

# A new volume takes its owner from the folder that it is mounted on.
RUN mkdir -p deploy/storage scratch
# Without --chown, the user could not read files that were checked out with a strict umask.
COPY --chown=dkops deploy/link_jars.py deploy/
RUN python deploy/link_jars.py

# These come last, so that an edited contract rebuilds nothing above.
COPY --chown=dkops deploy/dagster.yaml deploy/workspace.yaml deploy/spark.conf \
    deploy/start_code_location.py deploy/
COPY --chown=dkops contracts contracts
