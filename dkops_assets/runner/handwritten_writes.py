"""Until `orchestration/resources.py` imports these from `table_writer.py`."""

from dkops_assets.runner.table_writer import plan_frame, plan_stream

__all__ = ["plan_frame", "plan_stream"]
