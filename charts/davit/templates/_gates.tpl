{{/* The controller's gates on Prometheus. They arrive as variables, so that a URL from a Secret shows in no pod's spec. */}}
{{- define "davit.gatesEnv" -}}
{{- $gates := default dict .Values.gates -}}
{{- $secret := default dict $gates.prometheusURLSecret -}}
{{- $plain := dict
  "PROMETHEUS_URL" $gates.prometheusURL
  "PROMETHEUS_TOKEN_FILE" $gates.prometheusTokenFile
  "ALERT_GATE" (ternary "false" "" (eq (toString $gates.alertGate) "false"))
  "ALERT_FILTER_REGEXP" $gates.alertFilterRegexp
  "ALERT_FILTER_MATCH_ONLY" $gates.alertFilterMatchOnly
  "ALERT_FIRING_ONLY" $gates.alertFiringOnly -}}
{{- if and $gates.prometheusURL $secret.name -}}
{{- fail "Set gates.prometheusURL or gates.prometheusURLSecret.name, and not both." -}}
{{- else if and (not $gates.prometheusURL) (not $secret.name) (or $gates.prometheusTokenFile $gates.alertFilterRegexp $gates.alertFilterMatchOnly $gates.alertFiringOnly) -}}
{{- fail "The values under gates need gates.prometheusURL or gates.prometheusURLSecret.name." -}}
{{- end -}}
{{- if $secret.name }}
- name: DAVIT_PROMETHEUS_URL
  valueFrom: {secretKeyRef: {name: {{ quote $secret.name }}, key: {{ quote $secret.key }}}}
{{- end }}
{{- range $name, $value := $plain }}
{{- if $value }}
- name: DAVIT_{{ $name }}
  {{- /* The kubelet would read $$ and $(NAME) in a regular expression as its own. */}}
  value: {{ toString $value | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}
{{- end -}}
