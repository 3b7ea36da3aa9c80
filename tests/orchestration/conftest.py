"""Fixtures for the tests of the Dagster layer."""

import dagster as dg
import pytest


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as made:
        yield made
