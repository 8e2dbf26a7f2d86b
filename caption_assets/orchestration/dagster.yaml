telemetry:
  enabled: false

nux:
  enabled: false

# Otherwise every event of every run is also printed in the terminal of `ui`.
python_logs:
  python_log_level: INFO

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

retention:
  sensor:
    purge_after_days:
      skipped: 1
