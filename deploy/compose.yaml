# dkops-assets in production, on one Linux host. See docs/guides/run-in-production.md.
#
# Tested: each service's command, environment and health check, as a plain process.
# NOT RUN: Docker itself. This file has only been validated with `docker compose config`.
#
# The services share the host's network, and each listens only on 127.0.0.1. Keep it so: Dagster's
# UI and code location have no login, and whoever reaches either can run jobs.
name: dkops

x-service: &service
  network_mode: host
  restart: unless-stopped
  init: true
  logging: {driver: local}  # Unlike the default driver, this one rotates its files.

x-our-image: &our-image
  <<: *service
  build: {context: .., dockerfile: deploy/Dockerfile}

x-dagster-variables: &dagster-variables
  POSTGRES_PORT: ${POSTGRES_PORT:-5432}
  POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in deploy/.env}
  CODE_LOCATION_PORT: ${CODE_LOCATION_PORT:-4000}

x-patience: &patience
  interval: 30s
  timeout: 30s
  start_period: 5m

services:
  postgres:
    <<: *service
    image: postgres:15
    command: [postgres, -c, listen_addresses=127.0.0.1]
    environment:
      PGPORT: ${POSTGRES_PORT:-5432}
      POSTGRES_USER: dagster
      POSTGRES_DB: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in deploy/.env}
      # By default, a connection from 127.0.0.1 would need no password.
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dagster]

  spark:
    <<: *our-image
    command:
      - spark-submit
      - --properties-file
      - deploy/spark.conf
      - --driver-memory
      - ${SPARK_MEMORY:-4g}
      - --conf
      - spark.connect.grpc.binding.port=${SPARK_PORT:-15002}
      - --class
      - org.apache.spark.sql.connect.service.SparkConnectServer
      - spark-internal
    environment:
      SPARK_LOCAL_IP: 127.0.0.1
      SPARK_CONNECT_AUTHENTICATE_TOKEN: ${SPARK_TOKEN:?Set it in deploy/.env}
    volumes: ["scratch:/app/scratch"]
    healthcheck:
      <<: *patience
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/${SPARK_PORT:-15002}"]

  # Evaluates sensors and executes runs. It hands its keys to Spark, and no other service has any.
  code:
    <<: *our-image
    command:
      - python
      - deploy/start_code_location.py
      - --python-file=contracts/definitions.py
      - --host=127.0.0.1
      - --port=${CODE_LOCATION_PORT:-4000}
    environment:
      <<: *dagster-variables
      DKOPS_ENV: prod
      LANDING_URL: ${LANDING_URL:?Set it in deploy/.env}
      LAKE_URL: ${LAKE_URL:?Set it in deploy/.env}
      # Spark's client sends a token without TLS only to the name "localhost".
      SPARK_REMOTE: sc://localhost:${SPARK_PORT:-15002}
      SPARK_CONNECT_AUTHENTICATE_TOKEN: ${SPARK_TOKEN:?Set it in deploy/.env}
      # `--rows` copies tables to this folder, and Spark must find them at the same path.
      SPARK_LOCAL_DIRS: /app/scratch
      AWS_REGION: ${AWS_REGION:?Set it in deploy/.env}
      # These are passed on only if they are set.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_ENDPOINT_URL:
    volumes: ["step-logs:/app/deploy/storage", "scratch:/app/scratch"]
    depends_on:
      postgres: {condition: service_healthy}
      spark: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, dagster, api, grpc-health-check, --host=127.0.0.1, "--port=${CODE_LOCATION_PORT:-4000}"]

  # The daemon and the webserver wait for the code location, which creates Dagster's tables.
  daemon:
    <<: *our-image
    command: [dagster-daemon, run, --workspace=deploy/workspace.yaml]
    environment: *dagster-variables
    depends_on:
      code: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, dagster-daemon, liveness-check]

  webserver:
    <<: *our-image
    command:
      - dagster-webserver
      - --workspace=deploy/workspace.yaml
      - --host=127.0.0.1
      - --port=${UI_PORT:-3000}
    environment: *dagster-variables
    volumes: ["step-logs:/app/deploy/storage"]
    depends_on:
      code: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/${UI_PORT:-3000}"]

volumes:
  postgres:
  scratch:
  step-logs:
