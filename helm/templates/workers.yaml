{{- define "unhaze.rayProbe" -}}
httpGet: {path: {{ index . 0 }}, port: {{ index . 1 }}}
periodSeconds: 5
timeoutSeconds: 5
failureThreshold: {{ index . 2 }}
{{- end }}

{{- define "unhaze.rayEnv" -}}
{{- if .Values.monitoring.enabled -}}
# Prometheus must not hold Ray's token, which runs code. The NetworkPolicy guards the metrics port.
- {name: RAY_AUTH_SKIP_METRICS, value: "1"}
{{- end }}
{{- end }}

{{- if .Values.workers.enabled }}
{{- $name := include "unhaze.name" . }}
{{- $me := list . "workers" }}
{{- $workers := .Values.workers }}
{{- if gt (int $workers.minPods) (int $workers.maxPods) }}{{ fail "workers.minPods is above workers.maxPods" }}{{ end -}}
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ $name }}-ray
  labels: {{- include "unhaze.labels" $me | nindent 4 }}
spec:
  excludeHeadPodFromServeSvc: true
  # As workers/serve.yaml, but for the number of replicas.
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {enable_access_log: false}
    applications:
      - name: unhaze
        route_prefix: /
        import_path: unhaze_workers.replicas.deployment:app
        deployments:
          - name: replica
            ray_actor_options: {num_cpus: 1, num_gpus: 0}
            autoscaling_config:
              min_replicas: {{ mul $workers.minPods $workers.cores }}
              max_replicas: {{ mul $workers.maxPods $workers.cores }}
              target_ongoing_requests: 2
              look_back_period_s: 15
              upscale_delay_s: 2
              downscale_delay_s: 300
            max_ongoing_requests: 64
            max_queued_requests: 256
  rayClusterConfig:
    rayVersion: 2.61.0
    # KubeRay makes Ray's own token, and gives it to every Ray container.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      {{- include "unhaze.locked" . | nindent 6 }}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
    # The head runs no replica, so it gets none of our secrets. KubeRay gives it an account for scaling.
    headGroupSpec:
      rayStartParams: {num-cpus: "0", dashboard-host: 0.0.0.0}
      template:
        metadata:
          labels: {{- include "unhaze.selector" (list . "ray-head") | nindent 12 }}
        spec:
          {{- include "unhaze.pod" . | nindent 10 }}
          {{- with $workers.head.scheduling }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
          containers:
            - name: ray-head
              image: {{ include "unhaze.image" $me }}
              {{- with include "unhaze.rayEnv" . }}
              env: {{- nindent 16 . }}
              {{- end }}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
                - {name: metrics, containerPort: 8080}
              # KubeRay's own probes may need wget, which the image lacks.
              startupProbe: {{- include "unhaze.rayProbe" (list "/api/healthz" 52365 60) | nindent 16 }}
              livenessProbe: {{- include "unhaze.rayProbe" (list "/api/healthz" 52365 24) | nindent 16 }}
              readinessProbe: {{- include "unhaze.rayProbe" (list "/api/gcs_healthz" 8265 6) | nindent 16 }}
              resources: {{ toJson $workers.head.resources }}
              {{- include "unhaze.locked" . | nindent 14 }}
              volumeMounts:
                - {name: scratch, mountPath: /tmp}
          volumes:
            - {name: scratch, emptyDir: {}}
    workerGroupSpecs:
      - groupName: replicas
        replicas: {{ $workers.minPods }}
        minReplicas: {{ $workers.minPods }}
        maxReplicas: {{ $workers.maxPods }}
        rayStartParams: {num-cpus: {{ quote $workers.cores }}}
        template:
          metadata:
            labels: {{- include "unhaze.selector" $me | nindent 14 }}
            annotations: {{ toJson $workers.podAnnotations }}
          spec:
            serviceAccountName: {{ $name }}
            {{- include "unhaze.pod" . | nindent 12 }}
            {{- include "unhaze.scheduling" $me | nindent 12 }}
            containers:
              - name: ray-worker
                image: {{ include "unhaze.image" $me }}
                env:
                  {{- include "unhaze.sharedEnv" . | nindent 18 }}
                  {{- include "unhaze.rayEnv" . | nindent 18 }}
                ports:
                  - {name: serve, containerPort: 8000}
                  - {name: metrics, containerPort: 8080}
                startupProbe: {{- include "unhaze.rayProbe" (list "/api/healthz" 52365 60) | nindent 18 }}
                livenessProbe: {{- include "unhaze.rayProbe" (list "/api/healthz" 52365 24) | nindent 18 }}
                # Serve's proxy says no while the node drains, which takes the pod out of the Service.
                readinessProbe: {{- include "unhaze.rayProbe" (list "/-/healthz" 8000 1) | nindent 18 }}
                resources:
                  requests: {cpu: {{ $workers.cores }}, memory: {{ $workers.memory }}}
                  limits: {cpu: {{ $workers.cores }}, memory: {{ $workers.memory }}}
                {{- include "unhaze.locked" . | nindent 16 }}
                volumeMounts:
                  - {name: data, mountPath: /data}
                  - {name: scratch, mountPath: /tmp}
                  {{- include "unhaze.trustMount" . | nindent 18 }}
            volumes:
              - {name: data, emptyDir: {}}
              - name: scratch
                emptyDir: {sizeLimit: {{ $workers.scratchSize }}}
              {{- include "unhaze.trustVolume" . | nindent 14 }}
{{- end }}
