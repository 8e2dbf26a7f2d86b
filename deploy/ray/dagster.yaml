# Each run of the UI, a backfill or a sensor becomes a Ray job that holds one GPU. Copy this into
# DAGSTER_HOME where `caption-assets ui` runs, and name your servers. See docs/ray.md.
run_launcher:
  module: caption_assets.orchestration.ray
  class: RayLauncher
  config:
    ray:
      address: http://ray-head.example:8265
      # Asked for here, because an asset's tags never reach the runs of a backfill.
      num_gpus: 1
      num_cpus: 4
      # Ray's dashboard shows these. Secrets belong in the environment of `ray start`.
      env_vars:
        - CAPTION_ASSETS_STORE
        - CAPTION_ASSETS_GPU_LENT=1 # The engine ends with its run, as the GPU goes back to Ray.
        - RAY_JOB_STOP_WAIT_TIME_S=30 # A cancelled run commits its rows. Ray's default is 3 s.

storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2 # SQLAlchemy 2.1 would look for a driver that is not installed.
      hostname: postgres.example
      port: 5432
      db_name: dagster
      username: dagster
      password: {env: DAGSTER_PG_PASSWORD}

# Ray keeps each job's output. The default would write to this host's DAGSTER_HOME on every node.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

run_queue:
  # The cluster's GPUs, divided by num_gpus. A run that waits in Ray instead of in this queue is
  # failed after start_timeout_seconds.
  max_concurrent_runs: 4
  dequeue_interval_seconds: 1
  tag_concurrency_limits:
    # Sensors and schedules never run two jobs on one dataset at once.
    - key: caption_assets/unattended
      value:
        applyLimitPerUniqueValue: true
      limit: 1

run_retries:
  # Only runs that ask for it are retried: those of `backfill`, if their process dies.
  enabled: true

run_monitoring:
  enabled: true
  start_timeout_seconds: 600

telemetry:
  enabled: false

nux:
  enabled: false

retention:
  sensor:
    purge_after_days:
      skipped: 1
