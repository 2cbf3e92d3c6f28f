{{- include "davit.adoptNth" . }}
{{- $rollouts := default dict .Values.rollouts }}
{{- $namespace := trim (default "" $rollouts.jobNamespace) }}
{{- if and $rollouts.enabled $namespace }}
{{- $labels := include "davit.labels" . }}
{{- $name := printf "jobs.%s" (include "davit.clusterName" .) }}
{{- if and .Values.rbac.create (not .Values.dryRun) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $namespace }}
  labels: {{- $labels | nindent 4 }}
rules:
- {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $namespace }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects: {{- include "davit.subjects" . | nindent 0 }}
{{- end }}
---
# davit runs a Job in its own name, so whoever asks for one must be able to run it too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [davit.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [noderollouts]}
  matchConditions:
  - name: asks-for-a-job
    expression: >-
      has(object.spec.inPlace) && object.spec.inPlace.method == 'Job'
      && (oldObject == null || object.spec != oldObject.spec)
  validations:
  - expression: authorizer.group('batch').resource('jobs').namespace('{{ $namespace }}').check('create').allowed()
    message: a NodeRollout with the method Job needs the right to create Jobs in the namespace {{ $namespace }}
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
