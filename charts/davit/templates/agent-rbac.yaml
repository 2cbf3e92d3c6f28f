{{- include "davit.adoptNth" . }}
{{- if .Values.agent.enabled }}
{{- $drains := .Values.agent.drain }}
# Not the controller's account, which may hold a cloud role.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "davit.agentMetadata" . | nindent 2 }}
{{- if .Values.rbac.create }}
---
# RBAC cannot name a pod's own node. The admission policy narrows every write below to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "davit.agentClusterMetadata" . | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [get, list]}
{{- if not .Values.dryRun }}
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [create, patch]}
{{- end }}
{{- if (default dict .Values.agent.reboot).enabled }}
# agent.reboot. The pods are listed just before a reboot, to see that the node is still empty.
- {apiGroups: [""], resources: [nodes], verbs: [list, watch{{ if not .Values.dryRun }}, patch{{ end }}]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- end }}
{{- if $drains }}
# agent.drain
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [watch]}
{{- if not .Values.dryRun }}
- {apiGroups: [""], resources: [nodes, nodes/status, pods], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
- {apiGroups: [davit.dev], resources: [nodedisruptions/status], verbs: [patch]}
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [delete]}
{{- if .Values.overridePDBs }}
# overridePDBs
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "davit.agentClusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "davit.agentClusterName" . | quote }}}
subjects: {{- include "davit.agentSubjects" . | nindent 0 }}
{{- if $drains }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "davit.agentMetadata" . | nindent 2 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "davit.fullname" . | quote }}]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "davit.agentMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "davit.agentName" . | quote }}}
subjects: {{- include "davit.agentSubjects" . | nindent 0 }}
{{- end }}
{{- end }}
{{- end }}
