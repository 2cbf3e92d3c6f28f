{{- include "davit.adoptNth" . }}
{{- $pod := .Values.controller }}
{{- $replicas := include "davit.replicas" . | int }}
{{- $isNth := eq (include "davit.nthWorkload" .) "controller" }}
{{- $selector := include "davit.controllerSelector" . }}
{{- $health := default dict .Values.nodeHealth }}
{{- $resize := default dict .Values.resize }}
{{- $management := default dict .Values.management }}
{{- $guard := include "davit.guardName" . }}
{{- $guardPort := (default dict .Values.guard).webhookPort | default 10250 }}
{{- $hasIssuer := and $guard .Values.guard.certManagerIssuer }}
{{- $mounts := list }}
{{- $volumes := list }}
{{- with $management.kubeconfigSecret }}
{{- $mounts = list (dict "name" "management" "mountPath" "/etc/davit-management" "readOnly" true) }}
{{- $volumes = list (dict "name" "management" "secret" (dict "secretName" .)) }}
{{- end }}
{{- if $hasIssuer }}
{{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/etc/davit-tls" "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" (printf "%s-tls" $guard))) }}
{{- end }}
{{- /* With the built-in controllers off, nothing would move a Deployment's pod off a dead node. */}}
{{- $isOnControlPlane := and (eq (include "davit.nodeHealth" .) "replace") (not .Values.dryRun) }}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $isOnControlPlane }}
metadata: {{- include "davit.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  {{- if $isOnControlPlane }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  {{- else }}
  replicas: {{ $replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      {{- /* Neither a leader that is unready for its queue nor a host port in use may stall the upgrade that fixes it. */}}
      maxUnavailable: {{ ternary 1 0 (or (gt $replicas 1) $pod.hostNetwork) }}
  {{- end }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) (include "davit.labels" . | fromYaml) $pod.podLabels | toYaml | nindent 8 }}
      {{- with $pod.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "davit.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      # A Service named davit would inject DAVIT_ variables, and those are flags.
      enableServiceLinks: false
      {{- with $pod.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if $pod.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with $pod.podSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
      - name: davit
        image: {{ include "davit.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        {{- if $isNth }}
        {{- include "davit.nthArgs" . | nindent 8 }}
        {{- else }}
        - run
        {{- range $flag, $value := dict
          "queue-url" .Values.queueURL
          "aws-region" .Values.awsRegion
          "aws-endpoint" .Values.awsEndpoint
          "node-selector" .Values.managedNodeSelector }}
        {{- if $value }}
        - {{ printf "--%s=%s" $flag (trim $value) | quote }}
        {{- end }}
        {{- end }}
        {{- range $flag, $value := dict
          "maintenance-lead-time" .Values.maintenanceLeadTime
          "poll-instance-status" .Values.pollInstanceStatus
          "check-tag-before-draining" .Values.checkTagBeforeDraining
          "managed-tag" .Values.managedTag
          "heartbeat-interval" .Values.lifecycleHooks.heartbeatInterval
          "heartbeat-until" .Values.lifecycleHooks.heartbeatUntil
          "complete-lifecycle-action-delay-seconds" .Values.lifecycleHooks.completionDelay
          "delete-sqs-msg-if-node-not-found" .Values.lifecycleHooks.completeWithoutNode
          "hook-timeout-overrides-pdbs" .Values.lifecycleHooks.timeoutOverridesPDBs
          "lifecycle-hook-names" (join "," (default list .Values.lifecycleHooks.names))
          "karpenter" (default "off" .Values.karpenter)
          "surge" (or .Values.surge (ne $guard ""))
          "rollouts" (default dict .Values.rollouts).enabled
          "job-namespace" (default dict .Values.rollouts).jobNamespace
          "resize" $resize.enabled
          "min-replicas" $resize.minReplicas
          "eviction-tolerance" $resize.evictionTolerance
          "eviction-rate-limit" $resize.evictionRateLimit
          "in-place-deferred-timeout" $resize.deferredTimeout
          "in-place-in-progress-timeout" $resize.inProgressTimeout
          "shrink-soak-time" $resize.shrinkSoakTime
          "use-admission-controller-status" $resize.useAdmissionControllerStatus
          "admission-controller-status-lease-namespace" $resize.admissionLeaseNamespace
          "management-namespace" $management.namespace
          "management-kubeconfig" (ternary "" "/etc/davit-management/value" (empty $management.kubeconfigSecret))
          "node-health" (include "davit.nodeHealth" .)
          "node-monitor-grace-period" $health.nodeMonitorGracePeriod
          "node-startup-grace-period" $health.nodeStartupGracePeriod
          "node-eviction-rate" $health.nodeEvictionRate
          "secondary-node-eviction-rate" $health.secondaryNodeEvictionRate
          "large-cluster-size-threshold" $health.largeClusterSizeThreshold
          "unhealthy-zone-threshold" $health.unhealthyZoneThreshold
          "keep-pods-ready-in-full-disruption" $health.keepPodsReadyInFullDisruption }}
        {{- if not (has (toString $value) (list "" "<nil>")) }}
        - {{ printf "--%s=%v" $flag $value | quote }}
        {{- end }}
        {{- end }}
        {{- if $guard }}
        - --guard-evictions
        - --webhook-service={{ $guard }}
        - --admission-port={{ $guardPort }}
        {{- end }}
        {{- if $hasIssuer }}
        - --tls-cert-file=/etc/davit-tls/tls.crt
        - --tls-private-key=/etc/davit-tls/tls.key
        - --client-ca-file=/etc/davit-tls/ca.crt
        {{- end }}
        {{- if include "davit.makesPlaceholders" . }}
        - --placeholder-priority-class={{ default (include "davit.placeholderName" .) .Values.placeholders.priorityClassName }}
        {{- with trim (default "" .Values.placeholders.image) }}
        - {{ printf "--placeholder-image=%s" . | quote }}
        {{- end }}
        {{- else }}
        - --placeholders=false
        {{- end }}
        - --dry-run={{ .Values.dryRun }}
        - --enable-rebalance-draining={{ .Values.enableRebalanceDraining }}
        - --exclude-from-load-balancers={{ .Values.excludeFromLoadBalancers }}
        - --override-pdbs={{ .Values.overridePDBs }}
        {{- include "davit.restraintArgs" . | nindent 8 }}
        - --leader-elect-resource-name={{ include "davit.fullname" . }}
        - --log-level={{ trim .Values.logLevel }}
        - --json-logging={{ .Values.jsonLogging }}
        - --prometheus-server-port={{ $pod.metricsPort }}
        - --probes-server-port={{ $pod.probesPort }}
        {{- end }}
        {{- with trim (default "" .Values.dryRunQueueURL) }}
        - {{ printf "--dry-run-queue-url=%s" . | quote }}
        {{- end }}
        {{- with $pod.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        env:
        - name: DAVIT_POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: DAVIT_BIND_ADDRESS
          {{- if $pod.bindAddress }}
          value: {{ quote $pod.bindAddress }}
          {{- else }}
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
          {{- end }}
        {{- include "davit.webhookEnv" . | nindent 8 }}
        {{- include "davit.gatesEnv" . | nindent 8 }}
        {{- if $isNth }}
        {{- include "davit.nthEnv" . | nindent 8 }}
        {{- end }}
        {{- with $pod.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ $pod.metricsPort }}}
        - {name: probes, containerPort: {{ $pod.probesPort }}}
        {{- if $guard }}
        - {name: webhook, containerPort: {{ $guardPort }}}
        {{- end }}
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          periodSeconds: 10
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 5
          timeoutSeconds: 4
        terminationMessagePolicy: FallbackToLogsOnError
        {{- with $pod.resources }}
        resources: {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with $pod.securityContext }}
        securityContext: {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with concat (include "davit.webhookMounts" . | fromYamlArray) $mounts ($pod.extraVolumeMounts | default list) }}
        volumeMounts: {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with concat (include "davit.webhookVolumes" . | fromYamlArray) $volumes ($pod.extraVolumes | default list) }}
      volumes: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with $pod.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $isOnControlPlane }}
      # Every new node is tainted not-ready, and only davit lifts that now. A DaemonSet's pod cannot move, so no taint
      # may keep it off its node or turn it out.
      tolerations:
      - {operator: Exists}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
            - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
      {{- else }}
      {{- with $pod.tolerations }}
      tolerations: {{- toYaml . | nindent 6 }}
      {{- end }}
      affinity:
        {{- with $pod.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
              - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
              - {key: node.kubernetes.io/lifecycle, operator: NotIn, values: [spot]}
              - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
              - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
        {{- end }}
      topologySpreadConstraints:
      {{- with $pod.topologySpreadConstraints }}
      {{- toYaml . | nindent 6 }}
      {{- else }}
      {{- /* Unlike a required anti-affinity, this lets both replicas run where only one node will take them. */}}
      {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
      - topologyKey: {{ $key }}
        whenUnsatisfiable: {{ $otherwise }}
        maxSkew: 1
        nodeTaintsPolicy: Honor
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- $selector | nindent 12 }}
      {{- end }}
      {{- end }}
      {{- end }}
{{- if and $pod.podDisruptionBudget.create (gt $replicas 1) (not $isOnControlPlane) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "davit.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # Replicas that a missing queue or permission has made unready must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
