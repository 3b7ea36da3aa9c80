"""Tests of what an operator sees and does in Dagster, against a running webserver and daemon.

`deployments.py` starts Dagster, as `dkops dev` or as a deployment of one's own. Either gives the
`Console` of `webserver.py`, which asks the webserver what its UI would show. `browser.py` opens
that UI in Chromium.
"""
