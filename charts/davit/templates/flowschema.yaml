{{- include "davit.adoptNth" . }}
{{- if and .Values.flowSchema.create (not .Values.dryRun) }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "davit.clusterMetadata" . | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: {{ include "davit.serviceAccountName" . | quote }}
        namespace: {{ .Release.Namespace | quote }}
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      namespaces: [{{ .Release.Namespace | quote }}]
      verbs: [create, get, list, patch, watch]
{{- end }}
