{{- include "davit.adoptNth" . }}
{{- with $name := include "davit.guardName" . }}
{{- if include "davit.nthWorkload" $ }}
{{- fail "guard.enabled does not go with the values under nth; move to davit's own values first." }}
{{- end }}
{{- if and $.Values.controller.hostNetwork (eq (int (default 10250 $.Values.guard.webhookPort)) 10250) }}
{{- fail "With controller.hostNetwork, port 10250 is the kubelet's; set guard.webhookPort to a free one." }}
{{- end }}
{{- $clusterName := printf "%s.%s" $name $.Release.Namespace }}
{{- $labels := include "davit.labels" $ | fromYaml }}
{{- $metadata := dict "name" $name "namespace" $.Release.Namespace "labels" $labels }}
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{- include "davit.controllerSelector" $ | nindent 4 }}
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
---
# davit fills this in. It is here so that davit need not create one, and so that it goes with the release.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- dict "name" $clusterName "labels" $labels | toYaml | nindent 2 }}
---
{{- with $.Values.guard.certManagerIssuer }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  secretName: {{ printf "%s-tls" $name | quote }}
  dnsNames: [{{ printf "%s.svc" $clusterName | quote }}]
  issuerRef: {{ toJson . }}
{{- else }}
# Likewise.
apiVersion: v1
kind: Secret
metadata: {{- toYaml $metadata | nindent 2 }}
{{- end }}
{{- end }}
