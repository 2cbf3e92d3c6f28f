{{/* For any pod that drains. Secrets arrive as variables, and so show in no pod's spec. */}}
{{- define "davit.webhookEnv" -}}
{{- $webhook := .Values.webhook -}}
{{- if $webhook.urlSecret.name -}}
{{- $plain := dict "ON" $webhook.stages "FORMAT" $webhook.format "TEMPLATE" $webhook.template "PROXY" $webhook.proxy -}}
{{- if and $webhook.headers $webhook.headersSecret.name -}}
{{- fail "Set webhook.headers or webhook.headersSecret.name, and not both." -}}
{{- else if $webhook.headers -}}
{{- $_ := set $plain "HEADERS" (toJson $webhook.headers) -}}
{{- end -}}
{{- if $webhook.templateConfigMap.name -}}
{{- $_ := set $plain "TEMPLATE_FILE" "/etc/davit/webhook/template" -}}
{{- end -}}
{{- range $name, $secret := dict "URL" $webhook.urlSecret "HEADERS" $webhook.headersSecret }}
{{- if $secret.name }}
- name: DAVIT_WEBHOOK_{{ $name }}
  valueFrom: {secretKeyRef: {name: {{ quote $secret.name }}, key: {{ quote $secret.key }}}}
{{- end }}
{{- end }}
{{- range $name, $value := $plain }}
{{- if $value }}
- name: DAVIT_WEBHOOK_{{ $name }}
  {{- /* The kubelet would read $$ and $(NAME) in a template as its own. */}}
  value: {{ $value | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}
{{- end -}}
{{- end -}}

{{- define "davit.webhookMounts" -}}
{{- if and .Values.webhook.urlSecret.name .Values.webhook.templateConfigMap.name -}}
- {name: webhook-template, mountPath: /etc/davit/webhook, readOnly: true}
{{- end -}}
{{- end -}}

{{- define "davit.webhookVolumes" -}}
{{- $source := .Values.webhook.templateConfigMap -}}
{{- if and .Values.webhook.urlSecret.name $source.name -}}
- name: webhook-template
  configMap: {name: {{ quote $source.name }}, items: [{key: {{ quote $source.key }}, path: template}]}
{{- end -}}
{{- end -}}
