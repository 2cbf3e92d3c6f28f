{{/* For any pod that drains. Empty values are left to davit's defaults. */}}
{{- define "davit.restraintArgs" -}}
{{- range $flag, $value := dict
  "policies" .Values.policies
  "cordon-only" .Values.cordonOnly
  "cordon-on-rebalance" .Values.cordonOnRebalance
  "taint-node" .Values.taintNode
  "taint-effect" .Values.taintEffect
  "enable-out-of-service-taint" .Values.enableOutOfServiceTaint
  "pod-termination-grace-period" .Values.podTerminationGracePeriod
  "node-termination-grace-period" .Values.nodeTerminationGracePeriod
  "ignore-daemon-sets" .Values.ignoreDaemonSets
  "delete-local-data" .Values.deleteLocalData
  "emit-kubernetes-events" .Values.emitKubernetesEvents
  "kubernetes-events-extra-annotations" .Values.kubernetesEventsExtraAnnotations
  "nth-names" .Values.nthNames }}
{{- if not (has (toString $value) (list "" "<nil>")) }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
{{- end -}}
