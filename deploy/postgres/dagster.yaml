# Dagster on Postgres, so that runs on any host show in one UI. Copy this into DAGSTER_HOME on each
# host, and name your server. See docs/clusters.md.
storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2 # SQLAlchemy 2.1 would look for a driver that is not installed.
      hostname: postgres.example
      port: 5432
      db_name: dagster
      username: dagster
      password: {env: DAGSTER_PG_PASSWORD}

run_queue:
  # Runs share the engine, and each takes seconds to start: four keep it full between shards.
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
