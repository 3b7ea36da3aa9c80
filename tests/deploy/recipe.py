"""Reads the files in deploy/, and runs the services of compose.yaml as processes, without Docker.

Commands, variables and health checks all come from those files. Only what Docker's images would
provide is made here: the folder /app, and PostgreSQL's empty database.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from tests.servers import has_ended, wait_until
from tests.support import REPOSITORY

DEPLOY = REPOSITORY / "deploy"
# Matches compose's `${NAME:-default}` and `${NAME:?message}`.
VARIABLE = re.compile(r"\$\{(?P<name>\w+):(?P<operator>[-?])(?P<text>[^}]*)\}")
# What a service inherits from the test: how to find Java, Python's packages and the jars.
_INHERITED = ("HOME", "LANG", "JAVA_HOME", "PYTHONPATH", "DKOPS_CACHE", "XDG_CACHE_HOME")


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def read_services(variables):
    """Return the services of compose.yaml, filled in as if `variables` were the file .env."""

    def look_up(match):
        if match["operator"] == "?":
            return variables[match["name"]]
        return variables.get(match["name"], match["text"])

    text = VARIABLE.sub(look_up, (DEPLOY / "compose.yaml").read_text())
    services = yaml.safe_load(text)["services"]
    for service in services.values():
        environment = {}
        for name, value in service["environment"].items():
            if value is not None:
                environment[name] = str(value)
            elif name in variables:
                environment[name] = variables[name]
        service["environment"] = environment
    return services


def read_dockerfile(instruction):
    """Return the words, without options, of each line of the Dockerfile with this instruction."""
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    found = []
    for line in lines:
        if line.startswith(f"{instruction} "):
            found.append([word for word in line.split()[1:] if not word.startswith("--")])
    return found


def read_workflow_step(job):
    """Return the script of the workflow's step whose id is the name of its job."""
    steps = read_yaml("github/pull-request.yml")["jobs"][job]["steps"]
    return next(step["run"] for step in steps if step.get("id") == job)


def copy_app_files(app):
    """Copy into a folder what the Dockerfile copies into /app."""
    left_out = shutil.ignore_patterns(".lake", ".dkops", "landing", "__pycache__")
    for *sources, target in read_dockerfile("COPY"):
        if target.startswith("/src"):
            continue  # The package is installed already.
        (app / target).mkdir(parents=True, exist_ok=True)
        for source in sources:
            if (REPOSITORY / source).is_dir():
                shutil.copytree(
                    REPOSITORY / source, app / target, ignore=left_out, dirs_exist_ok=True
                )
            else:
                shutil.copy(REPOSITORY / source, app / target)


def read_image_variables(app):
    """Return the variables that the Dockerfile sets, with a folder in the place of /app."""
    variables = {}
    for [setting] in read_dockerfile("ENV"):
        name, _, value = setting.partition("=")
        variables[name] = value.replace("/app", str(app))
    return variables


def find_postgres_programs():
    """Return the folder of PostgreSQL's server programs, which Debian keeps off PATH."""
    initdb = shutil.which("initdb")
    if initdb:
        return Path(initdb).resolve().parent
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    assert folders, "This test needs PostgreSQL: `apt-get install postgresql`, or initdb on PATH."
    return folders[-1].parent


class Deployment:
    """The services of compose.yaml. Each one's output goes to NAME.log in `folder`."""

    def __init__(self, folder, database_folder, variables):
        self.folder = folder
        self.app = folder / "app"
        self.database_folder = database_folder
        self.services = read_services(variables)
        self.processes = {}
        programs = [Path(sys.executable).parent, find_postgres_programs(), os.environ["PATH"]]
        self.inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self.inherited["PATH"] = os.pathsep.join(map(str, programs))
        self.inherited["AWS_EC2_METADATA_DISABLED"] = "true"

    def get_process_options(self, name):
        """Return the arguments of `subprocess` that stand for a service's container."""
        variables = dict(self.inherited)
        for variable, value in self.services[name]["environment"].items():
            variables[variable] = value.replace("/app/", f"{self.app}/")
        if name != "postgres":
            return {"cwd": self.app, "env": variables | read_image_variables(self.app)}
        variables["PGDATA"] = str(self.database_folder / "data")
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        return {"cwd": self.database_folder, "env": variables, "user": user}

    def execute(self, name, *command, **options):
        """Run a command as `docker compose exec` would, and return its output if it succeeds."""
        options = self.get_process_options(name) | options
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def build(self):
        """Lay out /app as the Dockerfile does."""
        copy_app_files(self.app)
        for command in read_dockerfile("RUN"):
            if command[0] in ("mkdir", "python"):
                # The download of jars may need the user's proxy.
                self.execute("spark", *command, env=os.environ | self.inherited)

    def create_database(self):
        """Do what the image `postgres` does when it starts with an empty volume."""
        options = self.get_process_options("postgres")
        variables = options["env"]
        password_file = self.database_folder / "password"
        password_file.write_text(variables["POSTGRES_PASSWORD"])
        if options["user"]:
            shutil.chown(self.database_folder, options["user"])
            shutil.chown(password_file, options["user"])
        login = ["--username", variables["POSTGRES_USER"], "--pwfile", password_file]
        self.execute("postgres", "initdb", *login, *variables["POSTGRES_INITDB_ARGS"].split())
        with (self.database_folder / "data/postgresql.conf").open("a") as settings:
            settings.write("unix_socket_directories = ''\n")  # The default folder is not ours.
        statement = f"CREATE DATABASE {variables['POSTGRES_DB']}\n"
        self.execute("postgres", "postgres", "--single", "postgres", input=statement)

    def start(self, name):
        """Start a service once those that it depends on are healthy."""
        for needed in self.services[name].get("depends_on", {}):
            self.wait_until_healthy(needed)
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = psutil.Popen(
                self.services[name]["command"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self.get_process_options(name),
            )

    def wait_until_healthy(self, name):
        _, *check = self.services[name]["healthcheck"]["test"]

        def is_healthy():
            self.require_running()
            options = self.get_process_options(name)
            return subprocess.run(check, capture_output=True, **options).returncode == 0

        wait_until(is_healthy, f"{name} to be healthy", seconds=600, pause=3)

    def require_running(self):
        """Fail, with the end of its log, if a service has ended by itself."""
        for name, process in self.processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]

    def kill(self, name):
        """Kill a service with all its processes, as `docker compose kill` does."""
        service = self.processes.pop(name)
        if service.poll() is not None:
            return
        service.suspend()  # It must start no further child while they are listed.
        processes = [service, *service.children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        service.wait()
        wait_until(lambda: all(map(has_ended, processes)), f"{name} to end")

    def kill_all(self):
        for name in reversed(list(self.processes)):
            self.kill(name)

    def list_listening_addresses(self):
        """Return the host and port of every socket on which a service listens."""
        addresses = set()
        for service in self.processes.values():
            for process in [service, *service.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    for connection in process.net_connections():
                        if connection.status == psutil.CONN_LISTEN:
                            host = connection.laddr.ip.removeprefix("::ffff:")
                            addresses.add((host, connection.laddr.port))
        return addresses


@contextmanager
def compose_up(folder, variables):
    """Run all services for the block, and yield their `Deployment` once each is healthy."""
    with ExitStack() as stack:
        # pytest's own folders are closed to the user that PostgreSQL may have to run as.
        database_folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        deployment = Deployment(folder, database_folder, variables)
        stack.callback(deployment.kill_all)
        deployment.build()
        deployment.create_database()
        for name in deployment.services:
            deployment.start(name)
        for name in deployment.services:
            deployment.wait_until_healthy(name)
        yield deployment
