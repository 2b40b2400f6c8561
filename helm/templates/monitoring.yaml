{{/* Takes (list $ COMPONENT). */}}
{{- define "unhaze.monitorLabels" -}}
{{- merge (include "unhaze.labels" . | fromYaml) (first .).Values.monitoring.labels | toJson -}}
{{- end }}

{{- if .Values.monitoring.enabled }}
{{- $name := include "unhaze.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- $provider := $monitoring.expectedProvider | default (ternary "triton" "cpu" .Values.triton.enabled) -}}
# A ServiceMonitor's `job` label is its Service's name, which the alerts and the dashboard go by.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ include "unhaze.monitorLabels" (list . "gateway") }}
spec:
  selector:
    matchLabels: {{- include "unhaze.selector" (list . "gateway") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitoring.interval }}
      {{- if .Values.gateway.tlsSecret }}
      {{- if not $monitoring.tlsConfig }}{{ fail "with gateway.tlsSecret, Prometheus needs monitoring.tlsConfig" }}{{ end }}
      scheme: https
      tlsConfig: {{ toJson $monitoring.tlsConfig }}
      {{- end }}
      authorization:
        credentials: {name: {{ quote .Values.auth.existingSecret }}, key: metrics-key}
{{- if .Values.triton.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}-triton
  labels: {{ include "unhaze.monitorLabels" (list . "triton") }}
spec:
  selector:
    matchLabels: {{- include "unhaze.selector" (list . "triton") | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ $monitoring.interval }}}
{{- end }}
{{- if .Values.workers.enabled }}
---
# Ray's Services are KubeRay's, and leave pods out.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-ray
  labels: {{ include "unhaze.monitorLabels" (list . "workers") }}
spec:
  selector:
    {{- (include "unhaze.ours" (list . "ray-head" "workers") | fromYaml).podSelector | toYaml | nindent 4 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitoring.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $name }}-ray}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ include "unhaze.monitorLabels" (list . "gateway") }}
spec:
  {{- .Files.Get "files/alerts.yaml"
    | replace `job="unhaze"` (printf `job="%s", namespace="%s"` $name .Release.Namespace)
    | replace `provider!="cpu"` (printf `provider!="%s"` $provider)
    | fromYaml | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels:
    {{- include "unhaze.labels" (list . "gateway") | nindent 4 }}
    grafana_dashboard: "1"
data:
  unhaze.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
