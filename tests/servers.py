"""Real servers for a test's lifetime, on loopback."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import boto3
import psutil

from dkops_assets.engine.conf import LOOPBACK, build_local_conf
from dkops_assets.engine.jvm.jars import Jar, fetch_jars, list_required_jars, spark_home
from dkops_assets.engine.jvm.java import find_java
from dkops_assets.engine.remote import is_listening

KAFKA_USER = "loader"
KAFKA_PASSWORD = "kafka-hush"
# What follows "kafka" in the name of each of the broker's own jars.
_KAFKA_PARTS = (
    "_2.13 -clients -coordinator-common -group-coordinator -group-coordinator-api -metadata -raft"
    " -server -server-common -share-coordinator -storage -storage-api -tools-api"
    " -transaction-coordinator"
)
_KAFKA_JARS = [
    *(f"org.apache.kafka:kafka{part}:4.1.0" for part in _KAFKA_PARTS.split()),
    "com.dynatrace.hash4j:hash4j:0.22.0",
    "com.fasterxml.jackson.dataformat:jackson-dataformat-csv:2.19.0",
    "com.fasterxml.jackson.datatype:jackson-datatype-jdk8:2.19.0",
    "com.github.ben-manes.caffeine:caffeine:3.2.0",
    "com.google.re2j:re2j:1.8",
    "com.typesafe.scala-logging:scala-logging_2.13:3.9.5",
    "com.yammer.metrics:metrics-core:2.2.0",
    "commons-validator:commons-validator:1.9.0",
    "net.sf.jopt-simple:jopt-simple:5.0.4",
    "net.sourceforge.argparse4j:argparse4j:0.7.0",
    "org.bitbucket.b_c:jose4j:0.9.6",
    "org.hdrhistogram:HdrHistogram:2.2.2",
    "org.pcollections:pcollections:4.0.2",
]


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=300, pause=0.1):
    """Return the first true result of `condition`, or fail with `what` after `seconds`.

    `pause` is the number of seconds between two tries.
    """
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def has_ended(process):
    """Tell whether a psutil process is gone, or only waits for its parent to collect it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def serving(command, port, folder, env=()):
    """Start a server, yield its process once it listens on `port`, and kill it afterwards.

    The server works in `folder`, where its output goes to server.log.
    """
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "server.log"
    with log.open("ab") as output:
        server = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, env=os.environ | dict(env)
        )
    try:
        wait_until(
            lambda: server.poll() is not None or is_listening(LOOPBACK, port), f"port {port}"
        )
        assert server.poll() is None, log.read_text()[-3000:]
        yield server
    finally:
        server.kill()
        server.wait()


@contextmanager
def kafka_broker(folder):
    """Run one Kafka node in KRaft mode that asks for a SASL login, and yield its address."""
    port = free_port()
    controller = free_port()
    login_module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    login = f'{login_module} required user_{KAFKA_USER}="{KAFKA_PASSWORD}";'
    properties = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{LOOPBACK}:{controller}",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INTERNAL",
        "listeners": f"CLIENT://{LOOPBACK}:{port},INTERNAL://{LOOPBACK}:{free_port()},"
        f"CONTROLLER://{LOOPBACK}:{controller}",
        "listener.security.protocol.map": (
            "CLIENT:SASL_PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "listener.name.client.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.client.plain.sasl.jaas.config": login,
        "log.dirs": folder / "data",
        "num.partitions": 3,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
    }
    file = folder / "server.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    jars = fetch_jars([Jar(*coordinate.split(":")) for coordinate in _KAFKA_JARS])
    spark_jars = spark_home() / "jars/*"  # Spark has Scala, Jackson and log4j.
    classes = os.pathsep.join(map(str, [*jars, spark_jars]))
    java = [find_java().program, "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", classes]
    format_storage = ["kafka.tools.StorageTool", "format", "--cluster-id", "ZGtvcHMtYXNzZXRzLXRlcw"]
    subprocess.run([*java, *format_storage, "--config", file], check=True, cwd=folder)
    with serving([*java, "kafka.Kafka", file], port, folder):
        yield f"{LOOPBACK}:{port}"


@contextmanager
def connect_server(folder, token):
    """Run a Spark Connect server as a cluster's owner would, and yield its port."""
    port = free_port()
    conf = build_local_conf(fetch_jars(list_required_jars([]))) | {
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.connect.grpc.binding.port": port,
    }
    command = [
        spark_home() / "bin/spark-submit",
        "--class",
        "org.apache.spark.sql.connect.service.SparkConnectServer",
    ]
    for key, value in conf.items():
        command += ["--conf", f"{key}={value}"]
    env = {
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_CONNECT_AUTHENTICATE_TOKEN": token,
    }
    with serving([*command, "spark-internal"], port, folder, env):
        yield port


@contextmanager
def standalone_cluster(folder):
    """Run a Spark master and one worker, and yield the master's URL.

    Executors work in `folder`/work.
    """
    port = free_port()
    worker_port = free_port()
    url = f"spark://{LOOPBACK}:{port}"
    launcher = spark_home() / "bin/spark-class"
    env = {
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -Dspark.master.rest.enabled=false",
    }
    on_loopback = ["--host", LOOPBACK, "--webui-port", "0"]
    master = [launcher, "org.apache.spark.deploy.master.Master", *on_loopback, "--port", str(port)]
    worker = [
        launcher,
        "org.apache.spark.deploy.worker.Worker",
        *on_loopback,
        "--port",
        str(worker_port),
    ]
    worker += ["--cores", "2", "--memory", "2g", "--work-dir", folder / "work", url]
    with serving(master, port, folder, env), serving(worker, worker_port, folder, env):
        yield url


class S3:
    """The bucket `lake` on moto's server."""

    def __init__(self, port):
        self.endpoint = f"http://{LOOPBACK}:{port}"
        self.options = {"key": "dummy-id", "secret": "dummy-hush", "endpoint_url": self.endpoint}
        keys = {"aws_access_key_id": "dummy-id", "aws_secret_access_key": "dummy-hush"}
        self.client = boto3.client(
            "s3", endpoint_url=self.endpoint, region_name="us-east-1", **keys
        )
        self.client.create_bucket(Bucket="lake")

    def put(self, key, content):
        self.client.put_object(Bucket="lake", Key=key, Body=content)

    @contextmanager
    def refusing_our_keys(self):
        """Refuse every request during the block. moto then checks keys, and knows none."""
        self._allow_unchecked(b"0")
        try:
            yield
        finally:
            self._allow_unchecked(b"inf")

    def _allow_unchecked(self, requests):
        """Tell moto how many more requests to serve before it starts to check keys."""
        url = f"{self.endpoint}/moto-api/reset-auth"
        request = urllib.request.Request(url, requests, {"Content-Type": "text/plain"})
        urllib.request.urlopen(request).close()


@contextmanager
def s3_server(folder):
    """Run moto's S3 server for the block, and yield an `S3` with an empty bucket."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", str(port)]
    with serving(command, port, folder):
        yield S3(port)
