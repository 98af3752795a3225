"""The `gaps` plugin: the gap planner."""

import ctingest


@ctingest.hookimpl
def ctingest_planner() -> ctingest.Planner:
    from ctingest_staging.planner import IbisPlanner

    return IbisPlanner()
