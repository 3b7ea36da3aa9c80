"""A project as a Dagster Component."""

import dagster as dg
from pydantic import Field

from dkops_assets.orchestration.definitions import build_definitions


class DkopsProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs, sensors and schedules of a folder of data contracts."""

    project: str = Field(description="The folder that holds dkops.yaml, relative to this file.")
    env: str | None = Field(default=None, description="The environment in dkops.yaml.")
    domain: str | None = Field(default=None, description="Load only this domain.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.path / self.project, env=self.env, domain=self.domain)
