# Laid over values.yaml, this gives each run pod a GPU, on which it starts vLLM itself. The GPU is
# asked for here because an asset's tags never reach the runs of a backfill.
runLauncher:
  config:
    k8sRunLauncher:
      envVars:
        - CAPTION_ASSETS_GPU_LENT=1 # The engine ends with its run.
        - HF_HOME=/models
      resources:
        requests: {cpu: "8", memory: 48Gi}
        limits: {memory: 48Gi, nvidia.com/gpu: 1}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: caption-assets-models}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
      volumeMounts:
        - {name: models, mountPath: /models}
        - {name: shm, mountPath: /dev/shm}
      runK8sConfig:
        containerConfig:
          image: registry.example/caption-assets:0.2.0-gpu
        podSpecConfig:
          enableServiceLinks: false # The Service of vllm.yaml would set VLLM_PORT, which vLLM reads.
          securityContext: {fsGroup: 1000}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
