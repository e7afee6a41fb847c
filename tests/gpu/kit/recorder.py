"""A pytest plugin that adds each test's result to the report of the stage `check`."""

import os
from pathlib import Path

import pytest

from tests.gpu.kit.report import Report


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if "PYTEST_XDIST_WORKER" in os.environ or (report.passed and report.when != "call"):
        return
    details = dict(report.user_properties) | {"seconds": round(report.duration, 1)}
    if isinstance(report.longrepr, tuple):  # The file, the line and the reason for a skip.
        details["message"] = report.longrepr[2]
    elif not report.passed:
        details["message"] = report.longreprtext[-4000:]
    name = report.nodeid.partition("::test_")[2]
    Report(Path(os.environ["TRAINYARD_REPORT"])).add(name, report.outcome, **details)
