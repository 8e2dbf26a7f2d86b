# Values for Dagster's Helm chart, with run pods that need no GPU: they send their requests to the
# servers of vllm.yaml, or to any other endpoint. See docs/kubernetes.md.
global:
  postgresqlSecretName: dagster-postgresql-secret
generatePostgresqlPasswordSecret: false
postgresql:
  enabled: false
  # SQLAlchemy 2.1 would otherwise look for a driver that is not installed.
  postgresqlScheme: postgresql+psycopg2
  postgresqlHost: postgres.example
  postgresqlDatabase: dagster
  postgresqlUsername: dagster
  service:
    port: 5432

dagster-user-deployments:
  deployments:
    - name: caption-assets
      image: {repository: registry.example/caption-assets, tag: 0.2.0, pullPolicy: IfNotPresent}
      # Unlike dagsterApiGrpcArgs, this can load new datasets without a new pod.
      codeServerArgs: [--module-name, caption_assets.definitions]
      port: 3030
      envConfigMaps: [{name: caption-assets}]
      envSecrets: [{name: caption-assets}]
      # Run pods take theirs from the launcher, below.
      includeConfigInLaunchedRuns: {enabled: false}

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      imagePullPolicy: IfNotPresent
      envConfigMaps: [{name: caption-assets}]
      envSecrets: [{name: caption-assets}]
      resources:
        requests: {cpu: "4", memory: 8Gi}
        limits: {memory: 8Gi}
      runK8sConfig:
        jobSpecConfig:
          ttlSecondsAfterFinished: 3600

dagsterDaemon:
  runCoordinator:
    enabled: true
    type: QueuedRunCoordinator
    config:
      queuedRunCoordinator:
        # Four keep one vLLM server full between shards. With values-gpu.yaml: one for each GPU.
        maxConcurrentRuns: 4
        dequeueIntervalSeconds: 1
        tagConcurrencyLimits:
          # Sensors and schedules never run two jobs on one dataset at once.
          - key: caption_assets/unattended
            value:
              applyLimitPerUniqueValue: true
            limit: 1
  runMonitoring:
    enabled: true
    startTimeoutSeconds: 600

retention:
  enabled: true
  sensor:
    purgeAfterDays:
      skipped: 1

telemetry:
  enabled: false
