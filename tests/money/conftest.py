from tests.support.dagster_runs import instance  # noqa: F401
