"""One project folder, seen as production and as an environment that defers to it."""

from dkops_assets import load_project
from tests.support import Shop

ENVIRONMENTS = {
    "prod": {"paths": {"site": "site"}},
    "dev": {"defer_to": "prod", "paths": {"lake": "dev", "landing": "inbox", "site": "dev-site"}},
}


class Dev(Shop):
    """A shop's environment `dev`. Its tables are read where its commands would read them."""

    def __init__(self, shop):
        super().__init__(shop.root, shop.spark)
        self.write("dkops.yaml", {"environments": ENVIRONMENTS, "default_env": "prod"})

    def project(self):
        return load_project(self.root, "dev")

    def cli(self, *arguments, status=0):
        return super().cli(*arguments, "--env", "dev", status=status)

    def location(self, name):
        project = self.engine().project
        return project.locate(project.entity(name)).place.location

    def list_built(self):
        """Return the names of the tables that are not deferred."""
        project = self.engine().project
        entities = project.graph.entities.values()
        return {entity.name for entity in entities if not project.is_deferred(entity)}

    def list_stored(self):
        """Return the names of the tables that dev's own lake holds."""
        entities = self.project().graph.entities.values()
        return {entity.name for entity in entities if (self.root / entity.place.location).exists()}

    def read_production(self):
        """Return the content and the time of everything in production's lake."""
        paths = (self.root / ".lake").rglob("*")
        return {
            path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths
        }
