# draft_model N=3, from the recipe sweep. It was not measured.
# The recipe is locked to vLLM 0.32.0.
# Requests must name the model target. If your clients use another name, give it to --served-model-name.
# First copy DESK/target to the folder `target` of a volume claim named vllm-target-models.
# First copy DESK/draft to the folder `draft` of a volume claim named vllm-target-models.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm-target
spec:
  replicas: 1
  # A rolling update would wait forever for the GPUs that the old pod holds.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: vllm-target}
  template:
    metadata:
      labels: {app: vllm-target}
    spec:
      # A service named vllm would otherwise set VLLM_PORT, which vLLM reads.
      enableServiceLinks: false
      containers:
        - name: vllm
          image: "vllm/vllm-openai-rocm:v0.32.0@sha256:abababababababababababababababababababababababababababababababab"
          command: ["vllm", "serve"]
          args:
            - "/models/target"
            - "--served-model-name"
            - "target"
            - "--max-num-seqs"
            - "64"
            - "--speculative-config"
            - "{\"method\": \"draft_model\", \"model\": \"/models/draft\", \"num_speculative_tokens\": 3}"
          env:
            - name: "HF_TOKEN"
              valueFrom:
                secretKeyRef: {name: vllm-target, key: "HF_TOKEN", optional: true}
            - {name: "A", value: "b"}
          ports:
            - containerPort: 8000
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          resources:
            limits:
              amd.com/gpu: 1
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: hub-cache, mountPath: /root/.cache/huggingface}
            - {name: models, mountPath: /models/target, subPath: target, readOnly: true}
            - {name: models, mountPath: /models/draft, subPath: draft, readOnly: true}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
        - name: hub-cache
          emptyDir: {}
        - name: models
          persistentVolumeClaim: {claimName: vllm-target-models, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm-target
spec:
  selector: {app: vllm-target}
  ports:
    - {port: 8000, targetPort: 8000}
