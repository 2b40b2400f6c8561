# See docs/kubernetes.md. The chart makes no Secret: each `existingSecret` names one in the release's namespace.

auth:
  # Required. Its `api-keys` holds NAME:SECRET,NAME:SECRET. With monitoring, its `metrics-key` holds one more secret.
  # It may have `device-keys`, in the form of `api-keys`, for drones that only sync models.
  existingSecret: ""
  # The S3 prefixes that each name's jobs may read and write, such as {survey: [s3://flights/survey]}.
  prefixes: {}

database:
  # Its `url` holds postgresql://USER:PASSWORD@HOST/NAME. Without it, jobs are in SQLite on the volume.
  existingSecret: ""

storage:
  # s3://BUCKET/PREFIX, for jobs' uploads and results. Without it, they are on the volume.
  url: ""

s3:
  # Holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it out to use the service account's identity.
  existingSecret: ""
  region: ""
  # For a store other than AWS, and its address for clients, where they know it by another.
  endpoint: ""
  publicEndpoint: ""

# The volume of a gateway that lacks PostgreSQL or S3. It outlives `helm uninstall`.
persistence:
  size: 100Gi
  storageClass: ""
  existingClaim: ""

models:
  # A published repository, s3://BUCKET/PREFIX. Without it, the models in the image serve.
  source: ""
  # The public keys that may sign it: --set-file models.trust=release.key.pub
  trust: ""

webhooks:
  hosts: []
  # Its `secret` signs the messages.
  existingSecret: ""

# Limits and the like from docs/serving.md, for gateways and workers, such as {UNHAZE_KEEP_DAYS: 30}.
settings: {}

imagePullSecrets: []
serviceAccount:
  # For a cloud identity that reaches S3, such as eks.amazonaws.com/role-arn.
  annotations: {}

gateway:
  # Built from api/Dockerfile. The tag defaults to the chart's appVersion.
  image: {repository: unhaze-gateway, tag: ""}
  replicas: 1
  # A Secret of type kubernetes.io/tls. With it, the gateways' HTTP and gRPC ports speak only TLS.
  tlsSecret: ""
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    cpuPercent: 70
  # A gateway sizes its threads and its pixel budget from these limits.
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {cpu: 4, memory: 8Gi}
  # /tmp holds the source and the result of each mosaic or video in hand. Past this size the pod is evicted.
  scratchSize: 50Gi
  # nodeSelector, tolerations, affinity, topologySpreadConstraints and priorityClassName, as in a pod.
  scheduling: {}
  podAnnotations: {}

service:
  type: ClusterIP
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # Keys must not travel in the clear: name a TLS Secret, or say that a load balancer ends TLS.
  tlsSecret: ""
  tlsElsewhere: false
  annotations: {}

# Ray Serve replicas, through KubeRay. Without them, gateways process the pictures.
workers:
  enabled: false
  # Built from workers/Dockerfile.
  image: {repository: unhaze-workers, tag: ""}
  # Its `token`, of 16 or more characters, is what gateways and replicas know each other by.
  existingSecret: ""
  minPods: 1
  maxPods: 4
  # Of each pod, which holds one replica for each core.
  cores: 4
  memory: 16Gi
  scratchSize: 50Gi
  scheduling: {}
  podAnnotations: {}
  head:
    resources:
      requests: {cpu: 1, memory: 4Gi}
      limits: {memory: 4Gi}
    scheduling: {}

# Runs the networks on GPUs. It needs `models`, since it loads only what has been verified.
triton:
  enabled: false
  # NVIDIA's tritonserver image, from their NGC catalogue or your mirror. 24.10 holds Triton 2.51.
  image: {repository: "", tag: 24.10-py3}
  replicas: 1
  tensorrt: true
  # Any volume source. A claim keeps TensorRT's engines from one pod to the next; several pods need ReadWriteMany.
  engineCache: {}
  resources:
    requests: {cpu: 2, memory: 8Gi}
    limits: {memory: 8Gi, nvidia.com/gpu: 1}
  scheduling: {}
  podAnnotations: {}

# Ray and Triton always get a NetworkPolicy. These say who else they let in.
networkPolicy:
  # KubeRay's operator, to Ray's dashboard and to Serve's health check.
  kuberayNamespace: kuberay-system
  # Prometheus, to the metrics ports.
  monitoringNamespace: monitoring
  # If given, only these peers and Prometheus reach the gateways. Otherwise anyone with a key does.
  gatewayFrom: []

# Monitors and alerts for the Prometheus Operator, and a dashboard for Grafana's sidecar.
monitoring:
  enabled: false
  # Whatever your Prometheus selects monitors and rules by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 30s
  # With gateway.tlsSecret, how Prometheus checks that certificate, such as {serverName: unhaze.example.com}.
  tlsConfig: {}
  # What should run the networks. By default `triton` if that is enabled, and otherwise `cpu`.
  expectedProvider: ""
