import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Where every extra is meant to be installed, a skip for want of one is a failure."""
    report = yield
    if report.skipped and os.environ.get("SIMSHIFT_REQUIRE_EXTRAS") and "the extra" in str(report.longrepr):
        report.outcome = "failed"
    return report
