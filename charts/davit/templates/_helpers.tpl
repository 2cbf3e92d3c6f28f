{{- define "davit.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-davit" .Release.Name) (contains "davit" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* For cluster-scoped objects, which releases in different namespaces must not share. */}}
{{- define "davit.clusterName" -}}
{{- include "davit.fullname" . }}.{{ .Release.Namespace -}}
{{- end -}}

{{- define "davit.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "davit.fullname" .) -}}
{{- end -}}

{{- define "davit.image" -}}
{{- $repository := required "Set image.repository to where you pushed davit's image; docs/how-to/install.md says how to build it." .Values.image.repository -}}
{{- if .Values.image.digest -}}
{{- $repository }}@{{ .Values.image.digest -}}
{{- else -}}
{{- $repository }}:{{ .Values.image.tag | default .Chart.AppVersion -}}
{{- end -}}
{{- end -}}

{{- define "davit.labels" -}}
{{- $own := dict
  "app.kubernetes.io/name" "davit"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service -}}
{{- merge $own .Values.commonLabels | toYaml -}}
{{- end -}}

{{/* A Deployment's selector can never change, so it already tells the controller from any other workload of the release. */}}
{{- define "davit.controllerSelector" -}}
app.kubernetes.io/name: davit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end -}}

{{/* A dry run holds no Lease, so a second replica would tell everything twice. */}}
{{- define "davit.replicas" -}}
{{- ternary (min 1 .Values.controller.replicas) .Values.controller.replicas .Values.dryRun -}}
{{- end -}}

{{- define "davit.metadata" -}}
name: {{ include "davit.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "davit.labels" . | nindent 2 }}
{{- end -}}

{{- define "davit.clusterMetadata" -}}
name: {{ include "davit.clusterName" . | quote }}
labels: {{- include "davit.labels" . | nindent 2 }}
{{- end -}}

{{- define "davit.subjects" -}}
- kind: ServiceAccount
  name: {{ include "davit.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end -}}

{{/* YAML reads a bare off as false. */}}
{{- define "davit.nodeHealth" -}}
{{- default "off" (default dict .Values.nodeHealth).mode -}}
{{- end -}}

{{/* What it takes to find the VPA of a pod, and its size. */}}
{{- define "davit.vpaRules" -}}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
# The owners of pods.
- {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get]}
- {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get]}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
- {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
{{- end -}}

{{/* Whether the installed release surges, or has left a count raised. davit then keeps the right to put it back. */}}
{{- define "davit.mayHaveSurged" -}}
{{- if .Release.IsUpgrade }}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace (include "davit.fullname" .) }}
{{- $role := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (include "davit.clusterName" .) }}
{{- if contains "--surge=true" (toJson $installed.spec) }}yes
{{- else if contains "\"horizontalpodautoscalers\"" (toJson $role.rules) }}
{{- range concat (default list (lookup "apps/v1" "Deployment" "" "").items) (default list (lookup "autoscaling/v2" "HorizontalPodAutoscaler" "" "").items) }}
{{- if hasKey (default dict .metadata.labels) "davit.dev/surged" }}yes{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* An upgrade with --reuse-values has no values for them, and keeps to what it had. */}}
{{- define "davit.makesPlaceholders" -}}
{{- if and (default dict .Values.placeholders).enabled .Values.policies (not .Values.dryRun) }}true{{ end -}}
{{- end -}}

{{- define "davit.placeholderName" -}}
placeholder.{{ include "davit.clusterName" . -}}
{{- end -}}

{{/* The guard's Service and Secret have this name. It is empty while the guard is off. */}}
{{- define "davit.guardName" -}}
{{- if and (default dict .Values.guard).enabled (not .Values.dryRun) -}}
{{- include "davit.fullname" . | trunc 57 | trimSuffix "-" }}-guard
{{- end -}}
{{- end -}}
