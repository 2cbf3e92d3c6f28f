{{- if and (default dict .Values.criticalPodsQuota).create (ne .Release.Namespace "kube-system") (contains "-gke" .Capabilities.KubeVersion.Version) }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "davit.metadata" . | nindent 2 }}
spec:
  # It is here to admit the pods, and not to limit them.
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
