{{- include "davit.adoptNth" . }}
{{- if and .Values.agent.enabled .Values.agent.admissionPolicy.create }}
{{- $name := include "davit.agentClusterName" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "davit.agentClusterMetadata" . | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status, pods/status]}
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [pods]}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction, events]}
    - {apiGroups: [davit.dev], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [nodedisruptions, nodedisruptions/status]}
  {{- include "davit.agentPolicy" . | nindent 2 }}
  - {name: kind, expression: request.kind.kind}
  - {name: target, expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"}
  - {name: labels, expression: "object != null && has(object.metadata.labels) ? dyn(object.metadata.labels) : dyn({})"}
  - {name: oldLabels, expression: "oldObject != null && has(oldObject.metadata.labels) ? dyn(oldObject.metadata.labels) : dyn({})"}
  - name: changedLabels
    expression: >-
      variables.labels.filter(key, !(key in variables.oldLabels) || variables.labels[key] != variables.oldLabels[key])
      + variables.oldLabels.filter(key, !(key in variables.labels))
  validations:
  - expression: variables.node != ''
    message: davit's agent needs the token of a pod that is bound to a node
    reason: Forbidden
  - expression: variables.kind != 'Node' || request.name == variables.node
    message: davit's agent may change only its own node
    reason: Forbidden
  # Labels draw pods, and their Secrets, to a node.
  - expression: >-
      variables.kind != 'Node' || variables.changedLabels.all(key,
      key == 'node.kubernetes.io/exclude-from-external-load-balancers' || key.startsWith('aws-node-termination-handler/'))
    message: davit's agent may change only davit's labels on a node
    reason: Forbidden
  - expression: >-
      !(variables.kind in ['Pod', 'NodeDisruption'])
      || (has(variables.target.spec.nodeName) && variables.target.spec.nodeName == variables.node)
    message: davit's agent may write only to the pods and NodeDisruptions of its own node
    reason: Forbidden
  - expression: >-
      variables.kind != 'Pod' || request.operation != 'UPDATE'
      || (dyn(object).spec == dyn(oldObject).spec && size(variables.changedLabels) == 0)
    message: davit's agent may not change a pod's spec or labels
    reason: Forbidden
  # The controller would complete the hook, whichever machine it holds.
  - expression: variables.kind != 'NodeDisruption' || !has(dyn(variables.target).spec.hook) || request.operation != 'CREATE'
    message: davit's agent may not record a lifecycle hook
    reason: Forbidden
  - expression: >-
      variables.kind != 'Event' || variables.target.involvedObject.kind == 'Pod'
      || (variables.target.involvedObject.kind == 'Node' && variables.target.involvedObject.name == variables.node)
    message: davit's agent may write Events only about pods and its own node
    reason: Forbidden
  - expression: variables.kind != 'Eviction' || 'davit.dev/agent' in variables.labels
    message: an eviction by davit's agent must have the label davit.dev/agent
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "davit.agentClusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- if .Values.agent.drain }}
---
# An Eviction does not say where its pod runs, so this policy is given each pod of the namespace in turn.
# The label, which the policy above demands, spares everyone else's evictions that cost.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: evictions.{{ $name }}
  labels: {{- include "davit.labels" . | nindent 4 }}
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: davit.dev/agent, operator: Exists}]
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  {{- include "davit.agentPolicy" . | nindent 2 }}
  validations:
  - expression: params.metadata.name != request.name || (has(params.spec.nodeName) && params.spec.nodeName == variables.node)
    message: davit's agent may evict only the pods of its own node
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: evictions.{{ $name }}
  labels: {{- include "davit.labels" . | nindent 4 }}
spec:
  policyName: evictions.{{ $name }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
{{- end }}
