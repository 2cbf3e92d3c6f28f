{{- include "davit.adoptNth" . }}
{{- if include "davit.makesPlaceholders" . }}
{{- $name := include "davit.placeholderName" . }}
{{- $metadata := dict "name" $name "labels" (include "davit.labels" . | fromYaml) }}
{{- if not .Values.placeholders.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- toYaml $metadata | nindent 2 }}
# The lowest for which cluster-autoscaler adds a node.
value: -10
preemptionPolicy: Never
description: Pods by which davit asks an autoscaler for room. Any app's pod may take their place.
{{- end }}
{{- if .Values.rbac.create }}
{{- $role := merge (dict "namespace" .Release.Namespace) $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $role | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $role | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects: {{- include "davit.subjects" . | nindent 0 }}
{{- end }}
{{- end }}
