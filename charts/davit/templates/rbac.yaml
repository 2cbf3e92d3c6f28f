{{- include "davit.adoptNth" . }}
{{- if .Values.rbac.create }}
{{- $health := include "davit.nodeHealth" . }}
{{- $hasHealth := ne $health "off" }}
{{- $rollouts := default dict .Values.rollouts }}
{{- $resizes := (default dict .Values.resize).enabled }}
{{- $guard := include "davit.guardName" . }}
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
{{- if .Values.policies }}
- {apiGroups: [davit.dev], resources: [disruptionpolicies], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
# Whether the owner of a displaced pod still wants another.
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
- {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
{{- end }}
{{- if $rollouts.enabled }}
- {apiGroups: [davit.dev], resources: [noderollouts], verbs: [get, list, watch]}
# MachineDrainRules select by them.
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- if $rollouts.clusterAPI }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters, machinedeployments, machinesets, machines, machinedrainrules], verbs: [get, list, watch]}
{{- end }}
{{- end }}
{{- if $resizes }}
{{- include "davit.vpaRules" . | nindent 0 }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [vpa-admission-controller], verbs: [get]}
{{- end }}
{{- if or .Values.policies $hasHealth }}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
{{- end }}
{{- if or .Values.policies $resizes }}
# Whether a pod that leaves would be placed again.
- {apiGroups: [""], resources: [namespaces, persistentvolumes, resourcequotas], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
{{- end }}
{{- if or .Values.policies .Values.surge $guard $hasHealth $resizes }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
{{- end }}
{{- if or .Values.surge $guard (include "davit.mayHaveSurged" .) }}
{{- $verbs := ternary "get, list, watch" "get, list, watch, patch" .Values.dryRun }}
# The scale subresource could not store the original count in the same write.
- {apiGroups: [apps], resources: [deployments], verbs: [{{ $verbs }}]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [{{ $verbs }}]}
{{- if not .Values.dryRun }}
# Kubernetes copies davit's annotations there, and never removes them.
- {apiGroups: [apps], resources: [replicasets], verbs: [list, patch]}
{{- end }}
{{- end }}
{{- if not .Values.dryRun }}
{{- if eq $karpenter "replace" }}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [delete]}
{{- end }}
# The fence and the drain. A pod is patched only to tell it the cause.
- {apiGroups: [""], resources: [nodes, nodes/status, pods], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
- {apiGroups: [davit.dev], resources: [nodedisruptions/status], verbs: [patch]}
{{- if .Values.policies }}
- {apiGroups: [davit.dev], resources: [disruptionpolicies/status], verbs: [patch]}
{{- end }}
# Ended records are collected even after their source is switched off.
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [delete]}
{{- if or .Values.overridePDBs $hasHealth }}
# overridePDBs and nodeHealth
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- if $hasHealth }}
# Repair.
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [create]}
{{- end }}
{{- if $rollouts.enabled }}
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [create]}
- {apiGroups: [davit.dev], resources: [noderollouts, noderollouts/status], verbs: [patch]}
{{- if $rollouts.clusterAPI }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinedeployments/status, machines], verbs: [patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [create, patch, delete]}
# A set blocks its owner's deletion, which some clusters admit only with this.
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments/finalizers], verbs: [update]}
# A new template gets its Cluster as an owner. Each provider has kinds of its own.
- {apiGroups: [infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io], resources: ["*"], verbs: [get, patch]}
{{- end }}
{{- end }}
{{- if $resizes }}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
# davit writes one annotation there, before it disrupts a pod.
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [patch]}
{{- end }}
{{- if (default dict .Values.nodeHealth).clusterAPI }}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, patch]}
{{- end }}
{{- if $guard }}
# The guard stores what it is asked, and registers itself.
- {apiGroups: [davit.dev], resources: [nodedisruptions], verbs: [create, patch]}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [{{ printf "%s.%s" $guard .Release.Namespace | quote }}], verbs: [get, patch]}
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
{{- if eq $health "replace" }}
{{- $metadata := include "davit.clusterMetadata" . | fromYaml | merge (dict "namespace" "kube-node-lease") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $metadata.name }}}
subjects: {{- include "davit.subjects" . | nindent 0 }}
{{- end }}
{{- if or .Values.policies (not .Values.dryRun) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "davit.metadata" . | nindent 2 }}
rules:
{{- if .Values.policies }}
# The ledger.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ printf "%s-ledger" (include "davit.fullname" .) | quote }}]
  verbs: [get, list, watch{{ if not .Values.dryRun }}, patch{{ end }}]
{{- end }}
{{- if and $guard (not .Values.guard.certManagerIssuer) }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote $guard }}], verbs: [get, patch]}
{{- end }}
{{- if not .Values.dryRun }}
# RBAC cannot limit a create to one name.
{{- if .Values.policies }}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
{{- end }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "davit.fullname" . | quote }}]
  verbs: [get, list, watch, patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "davit.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "davit.fullname" . | quote }}}
subjects: {{- include "davit.subjects" . | nindent 0 }}
{{- end }}
{{- end }}
