# vLLM servers that outlive the runs, at http://vllm:8000/v1. Each replica takes one GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 1
  # A rolling update would wait for a spare GPU.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      # The Service below would otherwise set VLLM_PORT, which vLLM reads.
      enableServiceLinks: false
      securityContext: {fsGroup: 1000}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: vllm
          image: registry.example/caption-assets:0.2.0-gpu
          args:
            - vllm
            - serve
            - Qwen/Qwen3-VL-4B-Instruct
            - --port=8000
            - --max-model-len=32768
            - --max-num-seqs=256
            - '--limit-mm-per-prompt={"image": 16, "video": 0}'
            # Enough for the default pictures.max_pixels. Raise the two together.
            - '--mm-processor-kwargs={"max_pixels": 1310720}'
            - '--default-chat-template-kwargs={"enable_thinking": false}'
            - --mm-processor-cache-gb=0
            - '--structured-outputs-config={"backend": "xgrammar", "disable_any_whitespace": true}'
          env:
            - {name: HF_HOME, value: /models}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - {name: VLLM_USE_FLASHINFER_SAMPLER, value: "0"}
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef: {name: caption-assets, key: CAPTION_ASSETS_API_KEY}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: caption-assets, key: HF_TOKEN, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: 360
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "8", memory: 48Gi}
            limits: {memory: 48Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: caption-assets-models}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {port: 8000, targetPort: http}
