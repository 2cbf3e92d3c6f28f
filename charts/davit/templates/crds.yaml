{{- include "davit.adoptNth" . }}
{{- /* A template, since Helm never upgrades what is in a chart's crds directory. */ -}}
{{- if .Values.crds.create }}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range regexSplit "(?m)^---\\s*$" (.Files.Get "files/crds.yaml") -1 }}
{{- if trim . }}
{{- $metadata := dict "annotations" $keep "labels" (include "davit.labels" $ | fromYaml) }}
---
{{ merge (fromYaml .) (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
