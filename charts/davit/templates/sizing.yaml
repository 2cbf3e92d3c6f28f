{{- include "davit.adoptNth" . }}
{{- $sizing := default dict .Values.sizing }}
{{- $admits := and $sizing.admission (not .Values.dryRun) }}
{{- if or $sizing.recommend $admits }}
{{- $pod := .Values.controller }}
{{- $keepsVpas := and $sizing.recommend (ne (toString $sizing.namespaceVPAs) "false") }}
{{- $lease := include "davit.fullname" . | trunc 56 | trimSuffix "-" }}
{{- $name := printf "%s-sizing" $lease }}
{{- $clusterName := printf "%s.%s" $name .Release.Namespace }}
{{- $labels := include "davit.labels" . | fromYaml }}
{{- $selector := include "davit.controllerSelector" . | fromYaml | merge (dict "app.kubernetes.io/component" "sizing") }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
{{- $leaseNamespace := (default dict .Values.resize).admissionLeaseNamespace | default "kube-system" }}
{{- $issuer := and $admits $sizing.certManagerIssuer }}
{{- $history := default dict $sizing.prometheus }}
{{- $authority := default dict $history.caConfigMap }}
{{- $port := $sizing.webhookPort | default 10250 }}
{{- $replicas := ternary 1 (int $sizing.replicas) .Values.dryRun }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge dict $selector $labels $pod.podLabels | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- range $key, $value := dict
        "priorityClassName" $pod.priorityClassName
        "imagePullSecrets" .Values.imagePullSecrets
        "securityContext" $pod.podSecurityContext
        "nodeSelector" $pod.nodeSelector
        "tolerations" $pod.tolerations }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        maxSkew: 1
        labelSelector:
          matchLabels: {{- toYaml $selector | nindent 12 }}
      containers:
      - name: davit
        image: {{ include "davit.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - run
        - --sizing-only
        - --recommend={{ $sizing.recommend }}
        - --namespace-vpas={{ $keepsVpas }}
        - --admission={{ $admits }}
        - --dry-run={{ .Values.dryRun }}
        - --webhook-service={{ $name }}
        - --admission-port={{ $port }}
        - --admission-controller-status-lease-namespace={{ $leaseNamespace }}
        - --leader-elect-resource-name={{ $lease }}
        - --log-level={{ trim .Values.logLevel }}
        - --json-logging={{ .Values.jsonLogging }}
        {{- if $issuer }}
        - --tls-cert-file=/etc/davit-tls/tls.crt
        - --tls-private-key=/etc/davit-tls/tls.key
        - --client-ca-file=/etc/davit-tls/ca.crt
        {{- end }}
        {{- range $label, $value := $history.labels }}
        - {{ printf "--prometheus-label=%s=%s" $label $value | replace "$" "$$" | toJson }}
        {{- end }}
        {{- if $authority.name }}
        - --prometheus-ca-file=/etc/davit-prometheus/ca.crt
        {{- end }}
        {{- with $sizing.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        env:
        - name: DAVIT_POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: DAVIT_BIND_ADDRESS
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        {{- with $history.address }}
        - name: DAVIT_PROMETHEUS_ADDRESS
          value: {{ replace "$" "$$" . | toJson }}
        {{- end }}
        {{- with $history.credentialsSecret }}
        envFrom:
        - secretRef: {name: {{ quote . }}}
        {{- end }}
        ports:
        - {name: webhook, containerPort: {{ $port }}}
        - {name: metrics, containerPort: 9092}
        - {name: probes, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 5
          timeoutSeconds: 4
        terminationMessagePolicy: FallbackToLogsOnError
        resources: {{ toJson $sizing.resources }}
        securityContext: {{ toJson $pod.securityContext }}
      {{- if or $issuer $authority.name }}
        volumeMounts:
        {{- if $issuer }}
        - {name: tls, mountPath: /etc/davit-tls, readOnly: true}
        {{- end }}
        {{- if $authority.name }}
        - {name: prometheus, mountPath: /etc/davit-prometheus, readOnly: true}
        {{- end }}
      volumes:
      {{- if $issuer }}
      - {name: tls, secret: {secretName: {{ printf "%s-tls" $name | quote }}}}
      {{- end }}
      {{- if $authority.name }}
      - {name: prometheus, configMap: {name: {{ quote $authority.name }}, items: [{key: {{ quote $authority.key }}, path: ca.crt}]}}
      {{- end }}
      {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- if $admits }}
---
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
---
# davit fills this in. It is here so that davit need not create one, and so that it goes with the release.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- dict "name" $clusterName "labels" $labels | toYaml | nindent 2 }}
---
{{- if $issuer }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  secretName: {{ printf "%s-tls" $name | quote }}
  dnsNames: [{{ printf "%s.svc" $clusterName | quote }}]
  issuerRef: {{ toJson $issuer }}
{{- else }}
# Likewise.
apiVersion: v1
kind: Secret
metadata: {{- toYaml $metadata | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- dict "name" $clusterName "labels" $labels | toYaml | nindent 2 }}
rules:
{{- include "davit.vpaRules" . | nindent 0 }}
{{- if $sizing.recommend }}
- {apiGroups: [""], resources: [pods, events], verbs: [list, watch]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalercheckpoints], verbs: [get, list, watch]}
{{- if not .Values.dryRun }}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalercheckpoints], verbs: [create, patch, delete]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers/status], verbs: [patch]}
{{- end }}
{{- end }}
{{- if $keepsVpas }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [list, watch]}
{{- if not .Values.dryRun }}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [create, patch, delete]}
{{- end }}
{{- end }}
{{- if $admits }}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ quote $clusterName }}], verbs: [get, patch]}
{{- end }}
{{- if not .Values.dryRun }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- dict "name" $clusterName "labels" $labels | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterName }}}
subjects: {{ toJson $subjects }}
{{- $roles := ternary (list) (list (list $name .Release.Namespace $name)) .Values.dryRun }}
{{- if $admits }}
{{- $roles = append $roles (list $clusterName $leaseNamespace "vpa-admission-controller") }}
{{- end }}
{{- range $roles }}
{{- $own := dict "name" (index . 0) "namespace" (index . 1) "labels" $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $own | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ index . 2 | quote }}], verbs: [get, list, watch, patch]}
{{- if and $admits (not $issuer) (eq $own.name $name) }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote $name }}], verbs: [get, patch]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $own | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $own.name }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
{{- end }}
