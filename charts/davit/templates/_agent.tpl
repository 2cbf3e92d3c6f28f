{{- define "davit.agentName" -}}
{{- include "davit.fullname" . | trunc 57 | trimSuffix "-" }}-agent
{{- end -}}

{{- define "davit.agentClusterName" -}}
{{- include "davit.agentName" . }}.{{ .Release.Namespace -}}
{{- end -}}

{{- define "davit.agentSelector" -}}
app.kubernetes.io/name: davit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: agent
{{- end -}}

{{- define "davit.agentMetadata" -}}
name: {{ include "davit.agentName" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "davit.labels" . | nindent 2 }}
{{- end -}}

{{- define "davit.agentClusterMetadata" -}}
name: {{ include "davit.agentClusterName" . | quote }}
labels: {{- include "davit.labels" . | nindent 2 }}
{{- end -}}

{{- define "davit.agentSubjects" -}}
- kind: ServiceAccount
  name: {{ include "davit.agentName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end -}}

{{/* The start of an admission policy that binds only the agent, and knows the node that its token was issued for. */}}
{{- define "davit.agentPolicy" -}}
failurePolicy: Fail
matchConditions:
- name: is-the-agent
  expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "davit.agentName" . }}'
variables:
- name: node
  expression: >-
    has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
    ? request.userInfo.extra['authentication.kubernetes.io/node-name'][0] : ''
{{- end -}}
