"""Keeps the engine of the project in this folder warm, as `dkops dev` does, until standard input closes."""

import sys

from dkops_assets import load_project
from dkops_assets.engine.warm import warm_engine

with warm_engine(load_project(".")):
    print("ready", flush=True)
    sys.stdin.read()
