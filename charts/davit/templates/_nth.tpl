{{/*
The nth value: a values file of aws-node-termination-handler (NTH). Its settings reach davit nth as NTH's variables,
and davit translates them. Only what the chart itself must know is translated here.
*/}}

{{/* "controller" or "agent": the workload that runs davit nth. Empty without the nth value. */}}
{{- define "davit.nthWorkload" -}}
{{- if kindIs "map" .Values.nth -}}
{{- ternary "controller" "agent" (include "davit.nthIsOn" .Values.nth.enableSqsTerminationDraining | eq "true") -}}
{{- end -}}
{{- end -}}

{{- define "davit.nthIsOn" -}}
{{- has (toString . | trim | lower) (list "1" "t" "true") -}}
{{- end -}}

{{/* Sets the keys of the second item on the first. Unlike mergeOverwrite, it lets false win. */}}
{{- define "davit.overlay" -}}
{{- range $key, $value := last . }}{{ $_ := set (first $) $key $value }}{{ end -}}
{{- end -}}

{{/* Gives the keys of NTH's chart before 0.17 the names that they have had since. */}}
{{- define "davit.renameOldNthKeys" -}}
{{- $nth := . -}}
{{- $security := $nth.securityContext | default dict -}}
{{- range $old, $new := dict "runAsUserID" "runAsUser" "runAsGroupID" "runAsGroup" -}}
  {{- if hasKey $security $old }}{{ $_ := set $security $new (get $security $old | int) }}{{ $_ := unset $security $old }}{{ end -}}
{{- end -}}
{{- range $old, $new := dict "linuxAnnotations" "linuxPodAnnotations" "linuxUpdateStrategy" "updateStrategy" -}}
  {{- with get $nth $old }}{{ $_ := set $nth $new . }}{{ end -}}
{{- end -}}
{{- range $old, $new := dict "probesServerPort" "port" "probesServerEndpoint" "path" -}}
  {{- with get $nth $old }}{{ $_ := mergeOverwrite $nth (dict "probes" (dict "httpGet" (dict $new .))) }}{{ end -}}
{{- end -}}
{{- /* Only that older chart had these keys, and it gave its DaemonSet the one priority class. */ -}}
{{- if and (or (hasKey $nth "probesServerPort") (hasKey $nth "gracePeriod")) (not $nth.daemonsetPriorityClassName) -}}
  {{- $_ := set $nth "daemonsetPriorityClassName" $nth.priorityClassName -}}
{{- end -}}
{{- end -}}

{{/* Lays the nth value over the chart's own. Every template that reads values begins with this; a repeat changes nothing. */}}
{{- define "davit.adoptNth" -}}
{{- $workload := include "davit.nthWorkload" . -}}
{{- if $workload -}}
{{- $values := .Values -}}
{{- $nth := .Values.nth -}}
{{- $pod := get $values $workload -}}
{{- $isQueue := eq $workload "controller" -}}
{{- include "davit.renameOldNthKeys" $nth -}}
{{- $hasMetrics := include "davit.nthIsOn" $nth.enablePrometheusServer | eq "true" -}}
{{- include "davit.overlay" (list $values (dict
  "dryRun" (include "davit.nthIsOn" $nth.dryRun | eq "true")
  "overridePDBs" false
  "policies" false
  "surge" false
  "resize" (dict "enabled" false)
  "nodeHealth" (dict "mode" "off")
  "rollouts" (dict "enabled" false "clusterAPI" false)
  "karpenter" "off"
  "queueURL" (ternary ($nth.queueURL | default "QUEUE_URL") "" $isQueue))) -}}
{{- include "davit.overlay" (list $values.commonLabels $nth.customLabels) -}}
{{- include "davit.overlay" (list $values.rbac (pick ($nth.rbac | default dict) "create")) -}}
{{- with ($nth.image | default dict).pullSecrets }}{{ $_ := set $values "imagePullSecrets" . }}{{ end -}}

{{- $taken := pick $nth "resources" "affinity" "tolerations" "nodeSelector" "podLabels" "podAnnotations" "securityContext" "podSecurityContext" -}}
{{- if $isQueue -}}
  {{- include "davit.overlay" (list $taken (pick $nth "replicas" "priorityClassName" "topologySpreadConstraints")) -}}
  {{- /* A cloud role trusts the account by its name, so this is the one that NTH's chart would choose. */ -}}
  {{- $account := $nth.serviceAccount | default dict -}}
  {{- $chart := $nth.nameOverride | default "aws-node-termination-handler" -}}
  {{- $name := $nth.fullnameOverride | default (ternary .Release.Name (printf "%s-%s" .Release.Name $chart) (contains $chart .Release.Name)) -}}
  {{- include "davit.overlay" (list $values.serviceAccount (pick $account "create" "annotations")) -}}
  {{- $name = ternary ($name | trunc 63 | trimSuffix "-") "default" $values.serviceAccount.create -}}
  {{- $_ := set $values.serviceAccount "name" ($account.name | default $values.serviceAccount.name | default $name) -}}
{{- else -}}
  {{- if $nth.targetNodeOs | default "" | lower | contains "windows" }}{{ fail "nth.targetNodeOs: davit's agent does not run on Windows. Queue mode drains Windows nodes too." }}{{ end -}}
  {{- range $key := list "NodeSelector" "Affinity" "Tolerations" -}}
    {{- $_ := set $taken (untitle $key) (coalesce (get $nth (print "linux" $key)) (get $nth (untitle $key)) (get $nth (print "daemonset" $key))) -}}
  {{- end -}}
  {{- $_ := set $taken "priorityClassName" $nth.daemonsetPriorityClassName -}}
  {{- $_ := set $taken "maxUnavailable" (dig "updateStrategy" "rollingUpdate" "maxUnavailable" "" $nth) -}}
  {{- $_ := set $taken "podLabels" (merge dict ($nth.linuxPodLabels | default dict) ($nth.podLabels | default dict)) -}}
  {{- $_ := set $taken "podAnnotations" (merge dict ($nth.linuxPodAnnotations | default dict) ($nth.podAnnotations | default dict)) -}}
  {{- include "davit.overlay" (list $pod (dict "enabled" true "drain" true "hostNetwork" (dig "useHostNetwork" $pod.hostNetwork $nth))) -}}
  {{- /* The agents drain. This controller matches no node and holds no Lease: it only collects the records of nodes that are gone. */ -}}
  {{- $_ := set $values "managedNodeSelector" "davit.dev/none" -}}
  {{- include "davit.overlay" (list $values.controller (dict "replicas" (min 1 $values.controller.replicas) "extraArgs" (append ($values.controller.extraArgs | default list) "--leader-elect=false" | uniq))) -}}
{{- end -}}
{{- range $key, $value := $taken -}}
  {{- if and $value (has $key (list "nodeSelector" "podLabels" "podAnnotations" "securityContext" "podSecurityContext")) -}}
    {{- $_ := set $pod $key (get $pod $key | default dict) -}}
    {{- include "davit.overlay" (list (get $pod $key) $value) -}}
  {{- else if or $value (eq (toString $value) "0") -}}
    {{- $_ := set $pod $key $value -}}
  {{- end -}}
{{- end -}}

{{- /* A port that NTH left closed stays davit's own, since the agent shares the node's. */ -}}
{{- if $hasMetrics }}{{ $_ := set $pod "metricsPort" ($nth.prometheusServerPort | default 9092 | int) }}{{ end -}}
{{- if or $isQueue (include "davit.nthIsOn" $nth.enableProbesServer | eq "true") -}}
  {{- $_ := set $pod "probesPort" (dig "probes" "httpGet" "port" 8080 $nth | int) -}}
{{- end -}}
{{- $monitor := get $nth (ternary "serviceMonitor" "podMonitor" $isQueue) | default dict -}}
{{- if and $hasMetrics $monitor.create }}{{ include "davit.overlay" (list $values.podMonitor (pick $monitor "create" "labels" "interval")) }}{{ end -}}
{{- if and $nth.webhookTemplateConfigMapName $nth.webhookTemplateConfigMapKey -}}
  {{- /* At NTH's path, which a variable in extraEnv may name. */ -}}
  {{- $volume := dict "name" "nth-config" "configMap" (dict "name" $nth.webhookTemplateConfigMapName) -}}
  {{- $_ := set $pod "extraVolumes" (append ($pod.extraVolumes | default list) $volume | uniq) -}}
  {{- $_ := set $pod "extraVolumeMounts" (append ($pod.extraVolumeMounts | default list) (dict "name" "nth-config" "mountPath" "/config/" "readOnly" true) | uniq) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "davit.nthArgs" -}}
- nth
- --leader-elect-resource-name={{ include "davit.fullname" . }}
{{- if and .Values.managedNodeSelector (eq (include "davit.nthWorkload" .) "controller") }}
- {{ printf "--node-selector=%s" (trim .Values.managedNodeSelector) | quote }}
{{- end }}
{{- end -}}

{{- define "davit.nthEnv" -}}
{{- $nth := .Values.nth -}}
{{- $workload := include "davit.nthWorkload" . -}}
{{- $pod := get .Values $workload -}}
{{- $env := dict "ENABLE_PROBES_SERVER" true "PROBES_SERVER_PORT" $pod.probesPort "PROBES_SERVER_ENDPOINT" (dig "probes" "httpGet" "path" "" $nth) "PROMETHEUS_SERVER_PORT" $pod.metricsPort -}}
{{- $keys := list "enableSqsTerminationDraining" "logLevel" "logFormatVersion" "jsonLogging" "enablePrometheusServer" "dryRun" "cordonOnly" "taintNode"
  "enableOutOfServiceTaint" "excludeFromLoadBalancers" "deleteLocalData" "ignoreDaemonSets" "gracePeriod" "podTerminationGracePeriod" "nodeTerminationGracePeriod"
  "emitKubernetesEvents" "kubernetesEventsExtraAnnotations" "webhookHeaders" "webhookProxy" "webhookTemplate" "workers" "metadataTries"
  "enableSpotInterruptionDraining" "enableScheduledEventDraining" "enableRebalanceMonitoring" "enableRebalanceDraining" -}}
{{- if eq $workload "controller" -}}
  {{- /* NTH's chart always sets these two, so the deprecated values beside them never counted. */ -}}
  {{- include "davit.overlay" (list $env (dict "CHECK_TAG_BEFORE_DRAINING" true "MANAGED_TAG" "aws-node-termination-handler/managed")) -}}
  {{- include "davit.overlay" (list $env (dict "QUEUE_URL" $nth.queueURL "CHECK_ASG_TAG_BEFORE_DRAINING" $nth.checkASGTagBeforeDraining)) -}}
  {{- include "davit.overlay" (list $env (dict "AWS_ACCESS_KEY_ID" $nth.awsAccessKeyID "AWS_SECRET_ACCESS_KEY" $nth.awsSecretAccessKey)) -}}
  {{- $keys = concat $keys (list "awsRegion" "awsEndpoint" "checkTagBeforeDraining" "managedTag" "managedAsgTag" "useProviderId" "deleteSqsMsgIfNodeNotFound"
    "completeLifecycleActionDelaySeconds" "heartbeatInterval" "heartbeatUntil" "sqsMsgVisibilityTimeoutSec") -}}
{{- else -}}
  {{- /* On in NTH's chart, and off in its binary. */ -}}
  {{- $_ := set $env "ENABLE_ASG_LIFECYCLE_DRAINING" (dig "enableASGLifecycleDraining" true $nth) -}}
  {{- include "davit.overlay" (list $env (dict "INSTANCE_METADATA_URL" $nth.instanceMetadataURL "UPTIME_FROM_FILE" $nth.procUptimeFile)) -}}
{{- end -}}
{{- range $key := $keys }}{{ if hasKey $nth $key }}{{ $_ := set $env (snakecase $key | upper) (get $nth $key) }}{{ end }}{{ end -}}
{{- if and $nth.webhookTemplateConfigMapName $nth.webhookTemplateConfigMapKey }}{{ $_ := set $env "WEBHOOK_TEMPLATE_FILE" (print "/config/" $nth.webhookTemplateConfigMapKey) }}{{ end -}}
{{- range $name, $field := dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "NAMESPACE" "metadata.namespace" }}
- name: {{ $name }}
  valueFrom: {fieldRef: {fieldPath: {{ $field }}}}
{{- end }}
{{- if $nth.webhookURLSecretName }}
- name: WEBHOOK_URL
  valueFrom: {secretKeyRef: {name: {{ quote $nth.webhookURLSecretName }}, key: webhookurl}}
{{- else }}
{{- $_ := set $env "WEBHOOK_URL" $nth.webhookURL }}
{{- end }}
{{- range $entry := $nth.extraEnv }}{{ $_ := unset $env $entry.name }}{{ end }}
{{- range $name, $value := $env }}
{{- if not (has (toString $value) (list "" "<nil>")) }}
- name: {{ $name }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | toJson }}
{{- end }}
{{- end }}
{{- with $nth.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The keys that only shape NTH's own workload. */}}
{{- define "davit.nthUnused" -}}
{{- $unused := pick .Values.nth "strategy" "podDisruptionBudget" "terminationGracePeriodSeconds" "dnsPolicy" "dnsConfig" "linuxDnsPolicy"
  "nodeSelectorTermsOs" "nodeSelectorTermsArch" "assumeAsgTagPropagation" -}}
{{- $names := list -}}
{{- range $key, $value := $unused }}{{ if $value }}{{ $names = append $names $key }}{{ end }}{{ end -}}
{{- if omit (.Values.nth.image | default dict) "pullSecrets" }}{{ $names = append $names "image" }}{{ end -}}
{{- join ", " $names -}}
{{- end -}}
