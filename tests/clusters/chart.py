"""The dagster.yaml that Dagster's Helm chart makes of our values, for a release named `dagster`.

The chart cannot be fetched by tests. This knows only the keys that our values use, and Dagster
validates the result.
"""

import re

import yaml

from caption_assets.settings.layers import overlay


def instance_settings(texts, cluster):
    values = {}
    for text in texts:
        values = overlay(values, yaml.safe_load(text))
    database, daemon = values["postgresql"], values["dagsterDaemon"]
    connection = {
        "scheme": database["postgresqlScheme"],
        "hostname": database["postgresqlHost"],
        "port": database["service"]["port"],
        "db_name": database["postgresqlDatabase"],
        "username": database["postgresqlUsername"],
        "password": {"env": "DAGSTER_PG_PASSWORD"},
    }
    launcher = {"module": "dagster_k8s", "class": values["runLauncher"]["type"]}
    settings = {
        "storage": {"postgres": {"postgres_db": connection}},
        "run_launcher": launcher | {"config": _launcher(values, cluster)},
        "run_queue": _snake(daemon["runCoordinator"]["config"]["queuedRunCoordinator"]),
        "run_monitoring": _snake(daemon["runMonitoring"]),
        "retention": {"sensor": _snake(values["retention"]["sensor"])},
        "telemetry": values["telemetry"],
        "compute_logs": {
            "module": "dagster._core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        },
    }
    return yaml.safe_dump(settings)


def _launcher(values, cluster):
    config = _snake(values["runLauncher"]["config"]["k8sRunLauncher"])
    config["run_k8s_config"] = _snake(config["run_k8s_config"])
    for key in ("env_config_maps", "env_secrets"):
        config[key] = [entry["name"] for entry in config[key]]
    [location] = values["dagster-user-deployments"]["deployments"]
    return config | {
        "job_image": "{repository}:{tag}".format_map(location["image"]),
        "job_namespace": cluster.namespace,
        "load_incluster_config": False,
        "kubeconfig_file": str(cluster.kubeconfig),
        "service_account_name": "dagster",
        "instance_config_map": "dagster-instance",
        "dagster_home": "/opt/dagster/dagster_home",
        "postgres_password_secret": values["global"]["postgresqlSecretName"],
    }


def _snake(section):
    return {re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in section.items()}
