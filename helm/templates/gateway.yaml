{{- $name := include "unhaze.name" . }}
{{- $me := list . "gateway" }}
{{- $gateway := .Values.gateway }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $gateway.tlsSecret) }}
{{- $hasVolume := include "unhaze.hasVolume" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-gateway
  labels: {{- include "unhaze.labels" $me | nindent 4 }}
spec:
  {{- if not $gateway.autoscaling.enabled }}
  replicas: {{ $gateway.replicas }}
  {{- end }}
  strategy:
    {{- if $hasVolume }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
    {{- end }}
  selector:
    matchLabels: {{- include "unhaze.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "unhaze.labels" $me | nindent 8 }}
      annotations: {{ toJson $gateway.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "unhaze.pod" . | nindent 6 }}
      {{- include "unhaze.scheduling" $me | nindent 6 }}
      # The pause below, then open requests, then the files in hand.
      terminationGracePeriodSeconds: {{ add 15 (mul 2 (.Values.settings.UNHAZE_STOP_SECONDS | default 10)) }}
      containers:
        - name: gateway
          image: {{ include "unhaze.image" $me }}
          args: [serve, --host=0.0.0.0, --port=8000, --grpc-port=8001]
          env:
            {{- include "unhaze.sharedEnv" . | nindent 12 }}
            {{- if .Values.monitoring.enabled }}
            {{- include "unhaze.secret" (list "API_KEYS" .Values.auth.existingSecret "api-keys") | nindent 12 }}
            {{- include "unhaze.secret" (list "METRICS_KEY" .Values.auth.existingSecret "metrics-key") | nindent 12 }}
            - name: UNHAZE_API_KEYS
              value: $(API_KEYS),prometheus:$(METRICS_KEY)
            {{- else }}
            {{- include "unhaze.secret" (list "UNHAZE_API_KEYS" .Values.auth.existingSecret "api-keys") | nindent 12 }}
            {{- end }}
            {{- if .Values.models.source }}
            - name: UNHAZE_DEVICE_KEYS
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.auth.existingSecret }}, key: device-keys, optional: true}
            {{- end }}
            {{- with .Values.database.existingSecret }}
            {{- include "unhaze.secret" (list "UNHAZE_DATABASE_URL" . "url") | nindent 12 }}
            {{- end }}
            {{- with .Values.webhooks.existingSecret }}
            {{- include "unhaze.secret" (list "UNHAZE_WEBHOOK_SECRET" . "secret") | nindent 12 }}
            {{- end }}
            {{- include "unhaze.variables" (dict
              "UNHAZE_S3_PUBLIC_ENDPOINT" .Values.s3.publicEndpoint
              "UNHAZE_WEBHOOK_HOSTS" (join "," .Values.webhooks.hosts)
            ) | indent 12 }}
            {{- if $gateway.tlsSecret }}
            - {name: UNHAZE_TLS_CERT, value: /etc/unhaze/tls/tls.crt}
            - {name: UNHAZE_TLS_KEY, value: /etc/unhaze/tls/tls.key}
            {{- end }}
            {{- if .Values.workers.enabled }}
            - name: UNHAZE_RAY
              value: http://{{ $name }}-ray-serve-svc:8000
            {{- end }}
            {{- if .Values.ingress.enabled }}
            # Forwarded headers shape only the URLs in a caller's own response. No access depends on them.
            - name: FORWARDED_ALLOW_IPS
              value: "*"
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Requests keep coming until every proxy has heard that this pod is going.
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson $gateway.resources }}
          {{- include "unhaze.locked" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
            {{- include "unhaze.trustMount" . | nindent 12 }}
            {{- if $gateway.tlsSecret }}
            - {name: tls, mountPath: /etc/unhaze/tls, readOnly: true}
            {{- end }}
      volumes:
        {{- with $gateway.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        - name: data
          {{- if $hasVolume }}
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: scratch
          emptyDir: {sizeLimit: {{ $gateway.scratchSize }}}
        {{- include "unhaze.trustVolume" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "unhaze.labels" $me | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "unhaze.selector" $me | nindent 4 }}
  ports:
    {{- if $gateway.tlsSecret }}
    - {name: http, port: 8000, targetPort: http, appProtocol: https}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: https}
    {{- else }}
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    {{- end }}
{{- if not $hasVolume }}
---
{{ include "unhaze.disruptionBudget" $me }}
{{- else if not .Values.persistence.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "unhaze.labels" $me | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size }}}
{{- end }}
{{- if $gateway.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-gateway
  labels: {{- include "unhaze.labels" $me | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-gateway}
  minReplicas: {{ $gateway.autoscaling.minReplicas }}
  maxReplicas: {{ $gateway.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $gateway.autoscaling.cpuPercent }}}
  behavior:
    # A gateway that goes cuts its long uploads and downloads, so they go slowly.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
{{- end }}
