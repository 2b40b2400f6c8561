{{/* What every pod's spec has. */}}
{{- define "unhaze.pod" -}}
# A Service named unhaze would otherwise set UNHAZE_PORT to tcp://..., which is one of our settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "unhaze.locked" -}}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ COMPONENT). Whatever the values say about placing it, or else a spread over nodes. */}}
{{- define "unhaze.scheduling" -}}
{{- $selector := dict "matchLabels" (include "unhaze.selector" . | fromYaml) -}}
{{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" $selector -}}
{{- merge (deepCopy (get (first .).Values (last .)).scheduling) (dict "topologySpreadConstraints" (list $spread)) | toYaml -}}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "unhaze.secret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}
{{- end }}

{{/* Takes a dict, and leaves out what is empty. A number goes through JSON, or 1000000 would become 1e+06. */}}
{{- define "unhaze.variables" -}}
{{- range $name, $value := . }}
{{- if or $value (eq (toJson $value) "0") }}
- name: {{ $name }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "unhaze.s3Env" -}}
{{- include "unhaze.variables" (dict "AWS_DEFAULT_REGION" .Values.s3.region "AWS_ENDPOINT_URL_S3" .Values.s3.endpoint) }}
{{- with .Values.s3.existingSecret }}
{{ include "unhaze.secret" (list "AWS_ACCESS_KEY_ID" . "AWS_ACCESS_KEY_ID") }}
{{ include "unhaze.secret" (list "AWS_SECRET_ACCESS_KEY" . "AWS_SECRET_ACCESS_KEY") }}
{{- end }}
{{- end }}

{{/* What gateways and replicas must agree on. */}}
{{- define "unhaze.sharedEnv" -}}
- name: UNHAZE_DATA_DIR
  value: /data
{{- include "unhaze.s3Env" . }}
{{- include "unhaze.variables" .Values.settings }}
{{- $grants := list }}
{{- range $owner, $prefixes := .Values.auth.prefixes }}
{{- range $prefixes }}{{ $grants = append $grants (printf "%s:%s" $owner .) }}{{ end }}
{{- end }}
{{- include "unhaze.variables" (dict "UNHAZE_STORAGE" .Values.storage.url "UNHAZE_S3_PREFIXES" (join "," $grants)) }}
{{- with .Values.models.source }}
{{- include "unhaze.variables" (dict "UNHAZE_MODELS" . "UNHAZE_TRUST" "/etc/unhaze/trust/keys.pub") }}
{{- end }}
{{- if .Values.triton.enabled }}
- name: UNHAZE_TRITON
  value: {{ include "unhaze.name" . }}-triton:8001
{{- end }}
{{- if .Values.workers.enabled }}
{{ include "unhaze.secret" (list "UNHAZE_RAY_TOKEN" .Values.workers.existingSecret "token") }}
{{- end }}
{{- end }}

{{/* The whole folder is mounted, so that a changed key arrives without a restart. */}}
{{- define "unhaze.trustMount" -}}
{{- if .Values.models.source -}}
- {name: trust, mountPath: /etc/unhaze/trust, readOnly: true}
{{- end }}
{{- end }}

{{- define "unhaze.trustVolume" -}}
{{- if .Values.models.source -}}
- name: trust
  configMap: {name: {{ include "unhaze.name" . }}-trust}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "unhaze.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "unhaze.name" (first .) }}-{{ last . }}
  labels: {{- include "unhaze.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "unhaze.selector" . | nindent 6 }}
{{- end }}
