{{- include "davit.adoptNth" . }}
{{- $name := include "davit.fullname" . }}
{{- $labels := include "davit.labels" . | fromYaml }}
{{- if .Values.podMonitor.create }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.podMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "davit.controllerSelector" . | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    interval: {{ .Values.podMonitor.interval }}
{{- end }}
{{- if and .Values.podMonitor.create (or (default dict .Values.sizing).recommend (default dict .Values.sizing).admission) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ printf "%s-sizing" $name | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.podMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "davit.controllerSelector" . | fromYaml | merge (dict "app.kubernetes.io/component" "sizing") | toYaml | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    interval: {{ .Values.podMonitor.interval }}
{{- end }}
{{- if .Values.prometheusRule.create }}
{{- $job := .Values.prometheusRule.job | default (printf "%s/%s" .Release.Namespace $name) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.prometheusRule.labels $labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "davit/davit" $job | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.create }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{- merge dict .Values.dashboard.labels $labels | toYaml | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  davit.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
