"""Offers a project as a Dagster Component, for `dg scaffold defs` and `defs.yaml`.

This module's path is written in users' YAML, so it must not move.
"""

import os
from typing import Annotated

import dagster as dg
from pydantic import BaseModel, Field

from dkops_assets.authoring.starter import start_project
from dkops_assets.contracts.settings import is_project
from dkops_assets.orchestration.definitions import build_definitions
from dkops_assets.orchestration.spec_mapping import MapSpec


class _ScaffoldOptions(BaseModel):
    project: str = Field(
        default="contracts",
        description="The folder of contracts, relative to the dg project's root.",
    )


class DkopsProjectScaffolder(dg.Scaffolder[_ScaffoldOptions]):
    """Points the Component at a project, and starts one there if there is none."""

    @classmethod
    def get_scaffold_params(cls) -> type[_ScaffoldOptions]:
        return _ScaffoldOptions

    def scaffold(self, request: dg.ScaffoldRequest[_ScaffoldOptions]) -> None:
        """Write the Component's `defs.yaml`, and a starter project if the folder has none."""
        root = (request.project_root or request.target_path) / request.params.project
        if not is_project(root):
            start_project(root)
        dg.scaffold_component(request, {"project": os.path.relpath(root, request.target_path)})


@dg.scaffold_with(DkopsProjectScaffolder)
class DkopsProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs, sensors and schedules of a folder of data contracts."""

    project: str = Field(description="The folder that holds dkops.yaml, relative to this file.")
    env: str | None = Field(default=None, description="The environment in dkops.yaml.")
    domain: str | None = Field(default=None, description="Load only this domain.")
    map_spec: Annotated[MapSpec | None, dg.Resolver.default(model_field_type=str | None)] = Field(
        default=None,
        description='A template variable, as "{{ name }}": a function from AssetSpec to AssetSpec.',
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(
            context.path / self.project, env=self.env, domain=self.domain, map_spec=self.map_spec
        )
