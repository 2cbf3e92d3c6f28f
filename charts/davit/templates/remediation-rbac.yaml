{{- include "davit.adoptNth" . }}
{{- $namespaces := (default dict .Values.nodeHealth).remediationNamespaces }}
{{- if and $namespaces .Values.rbac.create (not .Values.dryRun) (ne (include "davit.nodeHealth" .) "off") }}
{{- $name := printf "remediation.%s" (include "davit.clusterName" .) }}
# Kubernetes fills this role with what each medik8s remediator grants. It is bound only in the namespaces that are named.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels: {{- include "davit.labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {rbac.ext-remediation/aggregate-to-ext-remediation: "true"}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $name }}
  namespace: {{ quote . }}
  labels: {{- include "davit.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects: {{- include "davit.subjects" $ | nindent 0 }}
{{- end }}
{{- end }}
