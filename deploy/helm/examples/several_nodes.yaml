# Qwen2.5-7B with ZeRO-3 over two nodes of eight GPUs, and from four to twelve replicas on further nodes.
# It needs a ReadWriteMany storage class, an RDMA device plugin, the Prometheus operator and KEDA.
# Put your cluster's own names on the marked lines.
config:
  model: Qwen/Qwen2.5-7B-Instruct
  steps: 500
  prompts_per_step: 64
  group_size: 16
  data:
    train: {path: openai/gsm8k, config: main, split: train}
    template: "{{ prompt }}\n\nReason step by step, and put the final answer in \\boxed{}."
    max_prompt_tokens: 512
  sampling: {max_tokens: 2048}
  reward: {verifier: math}
  optimizer: {lr: 5.0e-7}
  learner: {zero_stage: 3, activation_checkpointing: true}

learner:
  nodes: 2
  gpus: 8
  evictable: false
  sharedMemory: 32Gi
  resources: {requests: {cpu: 48, memory: 384Gi}}
  tolerations: &gpu [{key: nvidia.com/gpu, operator: Exists}]
rollout:
  replicas: 4
  gpus: 2
  resources: {requests: {cpu: 8, memory: 64Gi}}
  tolerations: *gpu
  autoscaling: {enabled: true, maxReplicas: 12}
reward:
  replicas: 2
  resources: {requests: {cpu: 8, memory: 8Gi}}
  autoscaling: {enabled: true}

storage:
  runs:
    size: 500Gi
    accessMode: ReadWriteMany
    storageClass: shared  # yours
nccl:
  env: {NCCL_SOCKET_IFNAME: eth0}
  rdma: {rdma/hca: 1}  # yours
monitoring:
  podMonitor: true
  alerts: true
  dashboard: true
  labels: {release: kube-prometheus-stack}  # yours
  prometheusUrl: http://prometheus-operated.monitoring:9090  # yours
