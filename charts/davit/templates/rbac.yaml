{{- include "davit.adoptNth" . }}
{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "davit.clusterMetadata" . | nindent 2 }}
rules:
# The view.
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [get, list, watch]}
{{- $karpenter := default "off" .Values.karpenter }}
{{- if ne $karpenter "off" }}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch]}
{{- end }}
{{- if not .Values.dryRun }}
{{- if eq $karpenter "replace" }}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [delete]}
{{- end }}
# The fence and the drain. A pod is patched only to tell it the cause.
- {apiGroups: [""], resources: [nodes, nodes/status, pods], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
- {apiGroups: [davit.dev], resources: [nodedisruptions/status], verbs: [patch]}
# Ended records are collected even after their source is switched off.
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [delete]}
{{- if .Values.overridePDBs }}
# overridePDBs
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- if or .Values.queueURL .Values.pollInstanceStatus }}
# A notice makes a record, and may later move or withdraw it.
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [create, patch]}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "davit.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "davit.clusterName" . | quote }}}
subjects: {{- include "davit.subjects" . | nindent 0 }}
{{- if not .Values.dryRun }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "davit.metadata" . | nindent 2 }}
rules:
# RBAC cannot limit a create to one name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "davit.fullname" . | quote }}]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "davit.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "davit.fullname" . | quote }}}
subjects: {{- include "davit.subjects" . | nindent 0 }}
{{- end }}
{{- end }}
