# draft_model N=3, from the recipe sweep; not measured.
# Locked to vLLM 0.32.0.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm-target
spec:
  replicas: 1
  # A rolling update would wait for ever for the GPUs that the old pod holds.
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
          securityContext:
            seccompProfile: {type: Unconfined}
            capabilities: {add: [SYS_PTRACE]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: hub-cache, mountPath: /root/.cache/huggingface}
            - {name: input-1, mountPath: "/models/target", readOnly: true}
            - {name: input-2, mountPath: "/models/draft", readOnly: true}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
        # Keeps downloaded weights on the node. A persistentVolumeClaim can take its place.
        - name: hub-cache
          hostPath: {path: /var/cache/huggingface, type: DirectoryOrCreate}
        - name: input-1
          hostPath: {path: "DESK/target"}
        - name: input-2
          hostPath: {path: "DESK/draft"}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm-target
spec:
  selector: {app: vllm-target}
  ports:
    - {port: 8000, targetPort: 8000}
