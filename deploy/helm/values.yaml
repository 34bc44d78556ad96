# A release is one run. docs/kubernetes.md explains it, and examples/ has whole files to start from.

# The run's settings, as in a config file. `model` and `data` are required; `output_dir` is /runs/RELEASE.
config: {}
# Text files to put beside the config, by name: reward functions, tools, a chat template, small data. 1 MiB in all.
files: {}

images:
  registry: ""  # where you pushed paceline-learner, paceline-rollout and paceline-reward
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

learner:
  nodes: 1
  gpus: 0  # on each node
  restarts: 10  # crashes of the whole learner before the run is given up
  evictable: true  # false makes a node's drain wait for the run to end
  drainSeconds: 900  # to finish the update and save a checkpoint
  sharedMemory: 8Gi
  resources: {requests: {cpu: 2, memory: 8Gi}}
  # Each of the three services has these:
  image: ""  # a whole reference, instead of REGISTRY/paceline-SERVICE:cpu, or :cuda with GPUs
  env: {}  # NAME: value
  secrets: []  # names of Secrets whose keys become variables, such as WANDB_API_KEY
  nodeSelector: {}
  tolerations: []
  podLabels: {}
  podAnnotations: {}
  podSpec: {}  # merged over the pod's spec, lists being replaced: affinity, runtimeClassName, serviceAccountName...

rollout:
  replicas: 1
  gpus: 0  # for each replica; more than one is tensor parallelism
  maxUnavailable: 1  # while nodes are drained
  drainSeconds: 60
  sharedMemory: 8Gi
  resources: {requests: {cpu: 2, memory: 4Gi}}
  # From `replicas` up to `maxReplicas`, to keep the share of its time that the learner waits near `target`.
  autoscaling: {enabled: false, maxReplicas: 8, target: 0.1}
  image: ""
  env: {}
  secrets: []
  nodeSelector: {}
  tolerations: []
  podLabels: {}
  podAnnotations: {}
  podSpec: {}

reward:
  replicas: 1
  maxUnavailable: 1
  drainSeconds: 30
  resources: {requests: {cpu: 2, memory: 2Gi}}  # a worker for each CPU requested, unless config.reward.workers is set
  # `target` is the mean number of groups and tool calls that one replica works on at once.
  autoscaling: {enabled: false, maxReplicas: 8, target: 4.0}
  egress: []  # NetworkPolicy rules for what it may call, as a judge needs. By default nothing
  image: ""
  env: {}
  secrets: []
  nodeSelector: {}
  tolerations: []
  podLabels: {}
  podAnnotations: {}
  podSpec: {}

redis:
  urlSecret: ""  # a Secret whose key `url` names your own server. Then none is bundled
  image: redis:7.4.9-bookworm
  resources: {requests: {cpu: 250m, memory: 2Gi}}  # twice config.redis.log_bytes
  nodeSelector: {}
  tolerations: []

# Each takes a PersistentVolumeClaim of yours, and a folder within it. They may all be the same claim.
storage:
  # /runs, on the learner. Without a claim, one is made, which outlives the release.
  runs: {claim: "", subPath: "", size: 100Gi, storageClass: "", accessMode: ReadWriteOnce}
  # /data, read-only on all three services.
  data: {claim: "", subPath: ""}
  # /cache, for downloads, on the learner and the replicas. Without a claim, each pod downloads afresh.
  cache: {claim: "", subPath: ""}

existingSecret: ""  # has the keys `token` and `redis-password`. By default they are generated
hubTokenSecret: ""  # has the key `token`, for Hugging Face
tlsSecret: ""  # has tls.crt, tls.key and ca.crt, made out to the DNS name `paceline`

gpuResource: nvidia.com/gpu
nccl:
  env: {}  # for the learner and the replicas, such as NCCL_SOCKET_IFNAME
  rdma: {}  # your device plugin's resource, such as `rdma/hca: 1`. Without one, NCCL keeps to TCP

# When the learner has ended, delete the replicas, the reward service and Redis.
cleanup:
  enabled: true
  afterFailureSeconds: 3600  # time to read their logs

networkPolicy:
  enabled: true
  # Who may reach the HTTP ports.
  httpFrom:
    - namespaceSelector: {}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}

monitoring:
  podMonitor: false  # this and the next need the Prometheus operator
  alerts: false
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # by which your Prometheus selects them
  prometheusUrl: ""  # where KEDA asks, for autoscaling
