# Long workers with a GPU each, which load the model once and share one dataset's chunks. Set
# DATASET, and give `completions`, `parallelism` and WORKERS the same number.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: caption-workers-
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 12
  podFailurePolicy:
    rules:
      # A drained or preempted node is not the worker's failure.
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      # Bad settings would fail every time.
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false # The Service of vllm.yaml would set VLLM_PORT, which vLLM reads.
      securityContext: {fsGroup: 1000}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: registry.example/caption-assets:0.2.0-gpu
          args:
            - bash
            - -c
            # The trap keeps the shell alive while a stopped run commits. The second run loads no
            # model unless a worker has died, and then takes over its chunks.
            - |
              trap 'exit 130' TERM
              caption-assets run "$DATASET" --worker "$JOB_COMPLETION_INDEX/$WORKERS" &&
                caption-assets run "$DATASET"
          env:
            - {name: DATASET, value: photos}
            - {name: WORKERS, value: "4"}
            - {name: CAPTION_ASSETS_GPU_LENT, value: "1"}
            - {name: HF_HOME, value: /models}
            # Not the chart's: its daemon fails every run for which it launched no Job.
            - {name: DAGSTER_HOME, value: /dagster}
          envFrom:
            - configMapRef: {name: caption-assets}
            - secretRef: {name: caption-assets}
          resources:
            requests: {cpu: "8", memory: 48Gi}
            limits: {memory: 48Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: shm, mountPath: /dev/shm}
            - {name: dagster, mountPath: /dagster}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: caption-assets-models}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
        - {name: dagster, emptyDir: {}}
