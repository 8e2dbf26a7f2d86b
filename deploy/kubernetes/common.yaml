# What every pod shares. Apply it first, and make the two secrets that docs/kubernetes.md lists.
apiVersion: v1
kind: ConfigMap
metadata:
  name: caption-assets
data:
  CAPTION_ASSETS_STORE: s3://my-bucket/captions
  # Runs ask the UI to reload when they find new shards, and `backfill` submits to it.
  CAPTION_ASSETS_UI: http://dagster-dagster-webserver
---
# Model weights, downloaded once for all GPU pods.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: caption-assets-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
