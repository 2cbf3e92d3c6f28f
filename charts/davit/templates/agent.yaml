{{- include "davit.adoptNth" . }}
{{- if and (default dict .Values.agent.reboot).enabled (not .Values.agent.enabled) }}
{{- fail "agent.reboot.enabled needs agent.enabled" }}
{{- end }}
{{- if .Values.agent.enabled }}
{{- $pod := .Values.agent }}
{{- $isNth := eq (include "davit.nthWorkload" .) "agent" }}
{{- $reboot := default dict $pod.reboot }}
{{- $sentinel := trim (default "/var/run/reboot-required" $reboot.rebootSentinel) }}
{{- $mounts := $pod.extraVolumeMounts | default list }}
{{- $volumes := $pod.extraVolumes | default list }}
{{- if and $reboot.enabled (not $reboot.rebootSentinelCommand) }}
{{- $mounts = append $mounts (dict "name" "sentinel" "mountPath" "/sentinel" "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" "sentinel" "hostPath" (dict "path" (dir $sentinel) "type" "DirectoryOrCreate")) }}
{{- end }}
{{- $selector := include "davit.agentSelector" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "davit.agentMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ $pod.maxUnavailable }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) (include "davit.labels" . | fromYaml) $pod.podLabels | toYaml | nindent 8 }}
      {{- with $pod.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "davit.agentName" . | quote }}
      automountServiceAccountToken: true
      # A Service named davit would inject DAVIT_ variables, and those are flags.
      enableServiceLinks: false
      {{- with $pod.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if $pod.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- if $reboot.enabled }}
      # The agent enters the host through its process 1.
      hostPID: true
      {{- else if $pod.podSecurityContext }}
      securityContext: {{- toYaml $pod.podSecurityContext | nindent 8 }}
      {{- end }}
      containers:
      - name: davit
        image: {{ include "davit.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        {{- if $isNth }}
        {{- include "davit.nthArgs" . | nindent 8 }}
        {{- else }}
        - agent
        {{- range $flag, $value := dict "cloud-provider" $pod.cloudProvider "metadata-url" $pod.metadataURL "preemption-notice" $pod.preemptionNotice }}
        {{- if $value }}
        - {{ printf "--%s=%s" $flag (toString $value | trim) | quote }}
        {{- end }}
        {{- end }}
        {{- if $reboot.enabled }}
        - --reboot
        - --host-root=/proc/1/root
        - {{ printf "--reboot-sentinel=/sentinel/%s" (base $sentinel) | quote }}
        {{- range $flag, $value := dict "reboot-method" $reboot.rebootMethod "reboot-command" $reboot.rebootCommand "reboot-signal" $reboot.rebootSignal "reboot-delay" $reboot.rebootDelay "reboot-sentinel-command" $reboot.rebootSentinelCommand "period" $reboot.period }}
        {{- if $value }}
        - {{ printf "--%s=%s" $flag (toString $value | trim) | quote }}
        {{- end }}
        {{- end }}
        {{- end }}
        - --enable-spot-interruption-draining={{ $pod.enableSpotInterruptionDraining }}
        - --enable-scheduled-event-draining={{ $pod.enableScheduledEventDraining }}
        - --enable-asg-lifecycle-draining={{ $pod.enableASGLifecycleDraining }}
        - --enable-rebalance-monitoring={{ $pod.enableRebalanceMonitoring }}
        - --enable-rebalance-draining={{ .Values.enableRebalanceDraining }}
        - --dry-run={{ .Values.dryRun }}
        {{- if $pod.drain }}
        - --drain
        - --maintenance-lead-time={{ .Values.maintenanceLeadTime }}
        - --exclude-from-load-balancers={{ .Values.excludeFromLoadBalancers }}
        - --override-pdbs={{ .Values.overridePDBs }}
        {{- include "davit.restraintArgs" . | nindent 8 }}
        - --leader-elect-resource-name={{ include "davit.fullname" . }}
        {{- end }}
        - --log-level={{ trim .Values.logLevel }}
        - --json-logging={{ .Values.jsonLogging }}
        - --prometheus-server-port={{ $pod.metricsPort }}
        - --probes-server-port={{ $pod.probesPort }}
        {{- end }}
        {{- with $pod.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        env:
        - name: DAVIT_NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: DAVIT_POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: DAVIT_BIND_ADDRESS
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        {{- if $pod.drain }}
        {{- include "davit.webhookEnv" . | nindent 8 }}
        {{- end }}
        {{- if $isNth }}
        {{- include "davit.nthEnv" . | nindent 8 }}
        {{- end }}
        {{- with $pod.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ $pod.metricsPort }}}
        - {name: probes, containerPort: {{ $pod.probesPort }}}
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          periodSeconds: 10
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 10
          timeoutSeconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        {{- with $pod.resources }}
        resources: {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- if $reboot.enabled }}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
        {{- else if $pod.securityContext }}
        securityContext: {{- toYaml $pod.securityContext | nindent 10 }}
        {{- end }}
        {{- with concat (ternary (include "davit.webhookMounts" .) "" $pod.drain | fromYamlArray) $mounts }}
        volumeMounts: {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with concat (ternary (include "davit.webhookVolumes" .) "" $pod.drain | fromYamlArray) $volumes }}
      volumes: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with $pod.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $pod.tolerations }}
      tolerations: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with $pod.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if .Values.podMonitor.create }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "davit.agentName" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.podMonitor.labels (include "davit.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    interval: {{ .Values.podMonitor.interval }}
{{- end }}
{{- end }}
