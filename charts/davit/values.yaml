# What davit does is set at the top level, under the names of its flags. How a workload runs is set in its own section.

image:
  # REQUIRED when installing from a checkout: where you pushed the image. A released chart has it filled in.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # Such as sha256:..., and wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The SQS queue that EC2's notices arrive on. Without it, davit still drains for the agent's notices, repairs, rollouts
# and hand-written NodeDisruptions.
queueURL: ""
# By default the region in the queue's URL.
awsRegion: ""
# Where to reach AWS, in place of its public endpoints.
awsEndpoint: ""
# Drain a node on a rebalance recommendation, instead of only recording it.
enableRebalanceDraining: false
# How long before scheduled maintenance its node is drained.
maintenanceLeadTime: 30m
# Also ask EC2 for scheduled maintenance, once a minute.
pollInstanceStatus: false
# Act only on instances that have managedTag.
checkTagBeforeDraining: false
managedTag: aws-node-termination-handler/managed
lifecycleHooks:
  # The hooks that davit completes, or ["*"]. By default a group's only hook, and any that is named for a drain.
  names: []
  # By default half of the hook's time-out.
  heartbeatInterval: ""
  # "0" sends no heartbeat.
  heartbeatUntil: 48h
  # Between the last pod's leaving and the completion of a terminate hook.
  completionDelay: 0s
  # Complete the hook of an instance that has no Node, if it has managedTag.
  completeWithoutNode: false
  # Take a hook's time-out as a hard deadline.
  timeoutOverridesPDBs: false
# On Karpenter's nodes: assist leaves eviction to Karpenter, replace also deletes the NodeClaim, and "off" drains them like any other.
karpenter: assist

# A label selector, such as pool=spot. davit writes only to the nodes that it matches; empty matches all.
managedNodeSelector: ""
# Log and count what would be done, with one replica and a role that can only read. It hides no message on queueURL.
dryRun: false
# For a dry run that is to see every notice: a queue that nothing else reads.
dryRunQueueURL: ""
# Take a fenced node out of external load balancers.
excludeFromLoadBalancers: true
# Delete a pod that its PodDisruptionBudget still holds, in time for a hard deadline. Off, the role lets davit
# delete other namespaces' pods only if nodeHealth is on.
overridePDBs: true
# Keep to DisruptionPolicies, the default budgets and do-not-disrupt markers. Off, every drain starts at once.
policies: true
# Start a replacement before evicting a pod of a Deployment that opts in. davit may then patch every Deployment and HPA.
surge: false
# Protect the evictions that other tools ask for; see docs/how-to/guard-evictions.md.
guard:
  # The controller then serves a webhook on pods/eviction, which fails open. This turns surge on too.
  enabled: false
  # The control plane of a private GKE cluster reaches pods only on 443 and 10250. With hostNetwork, 10250 is the kubelet's, so choose another.
  webhookPort: 10250
  # An issuerRef, as in sizing.certManagerIssuer. Empty has davit make its own certificates.
  certManagerIssuer: {}
# The pods that ask an autoscaler for the room that a voluntary drain lacks; see docs/how-to/make-room-for-a-drain.md.
placeholders:
  # davit may then create and delete pods in its own namespace.
  enabled: true
  # By default Kubernetes' pause image.
  image: ""
  # By default the chart creates a class with the value -10, which never preempts.
  priorityClassName: ""

# Hold voluntary work while Prometheus has alerts; see docs/how-to/gate-on-prometheus.md.
gates:
  # Giving it makes every pending or firing alert hold work. It also answers the gates of DisruptionPolicies.
  prometheusURL: ""
  # A Secret in the release's namespace, for a URL that holds a password.
  prometheusURLSecret: {name: "", key: url}
  # A file in the pod that holds a bearer token.
  prometheusTokenFile: ""
  # With false, no alert holds work.
  alertGate: true
  # The alerts to ignore. Name those that always fire, such as Watchdog.
  alertFilterRegexp: ""
  # Count only the alerts that alertFilterRegexp matches.
  alertFilterMatchOnly: false
  # Ignore pending alerts.
  alertFiringOnly: false

# Dead nodes; see docs/how-to/handle-dead-nodes.md.
nodeHealth:
  # "off", assist, or replace. replace needs kube-controller-manager's own two controllers off, and runs davit on every
  # control-plane node in place of controller.replicas. Either mode lets davit delete pods.
  mode: "off"
  # For replace. Empty values are kube-controller-manager's defaults.
  nodeMonitorGracePeriod: ""
  nodeStartupGracePeriod: ""
  nodeEvictionRate: ""
  secondaryNodeEvictionRate: ""
  largeClusterSizeThreshold: ""
  unhealthyZoneThreshold: ""
  keepPodsReadyInFullDisruption: false
  # Let davit mark this cluster's Cluster API Machines for remediation.
  clusterAPI: false
  # The namespaces of the medik8s templates that repair steps may use. davit gets the rights there that remediators grant
  # to Node Health Check, so whoever may write a DisruptionPolicy can have any template there used on any node.
  remediationNamespaces: []

# Roll Auto Scaling groups and MachineDeployments; see docs/how-to/roll-a-node-group.md.
rollouts:
  enabled: false
  # Let davit write this cluster's Cluster API objects. It can then scale any MachineSet, and so delete any machine.
  clusterAPI: false
  # Let a NodeRollout run this namespace's suspended CronJobs on drained nodes. davit may then create Jobs there.
  jobNamespace: ""

# Take the place of the Vertical Pod Autoscaler's updater; see docs/how-to/resize-pods.md. A null leaves davit's default.
resize:
  enabled: false
  minReplicas: null
  evictionTolerance: null
  evictionRateLimit: null
  deferredTimeout: null
  inProgressTimeout: null
  # How long one pod must be Ready with less memory before the rest of its workload follows. 0s lets all shrink at once.
  shrinkSoakTime: null
  # Evict only while a webhook renews the Lease vpa-admission-controller, by default in kube-system.
  useAdmissionControllerStatus: null
  admissionLeaseNamespace: null

# A Deployment of its own, in place of that project's other two parts; see docs/how-to/resize-pods.md. Its pods take their
# placement and security from `controller`.
sizing:
  recommend: false
  # Where a container with no checkpoint gets its history; see docs/how-to/right-size.md.
  prometheus:
    address: ""
    # Read only the series with these labels, such as {cluster: prod}.
    labels: {}
    # A Secret whose keys become variables, such as DAVIT_PROMETHEUS_BEARER_TOKEN, DAVIT_PASSWORD or DAVIT_PROMETHEUS_HEADER.
    credentialsSecret: ""
    # A ConfigMap that holds the certificate of a private authority.
    caConfigMap: {name: "", key: ca.crt}
  # With recommend, keep a VPA for each workload in a labelled namespace; see docs/how-to/vpas-for-a-namespace.md.
  namespaceVPAs: true
  admission: false
  # The control plane of a private GKE cluster reaches pods only on 443 and 10250.
  webhookPort: 10250
  replicas: 2
  # An issuerRef, such as {name: my-ca, kind: ClusterIssuer}, whose Secrets hold ca.crt. Empty has davit make its own certificates.
  certManagerIssuer: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  extraArgs: []

# For Cluster API objects that are in another cluster.
management:
  # A Secret in davit's namespace, whose key `value` holds a kubeconfig.
  kubeconfigSecret: ""
  namespace: ""

# These hold a drain back or change its marks; see docs/how-to/switch-from-nth.md.
cordonOnly: false
cordonOnRebalance: false
taintNode: true
# NoSchedule, PreferNoSchedule or NoExecute.
taintEffect: NoSchedule
enableOutOfServiceTaint: false
# Seconds, or a span such as 2m. By default each pod's own.
podTerminationGracePeriod: ""
# Warn of a drain that takes longer.
nodeTerminationGracePeriod: ""
ignoreDaemonSets: true
deleteLocalData: true
emitKubernetesEvents: true
# key=value,key=value
kubernetesEventsExtraAnnotations: ""
# aws-node-termination-handler's taints, labels, Event reasons, metrics and probe.
nthNames: false

# A values file of aws-node-termination-handler, as it is. Even {} replaces the settings above with that tool's.
# nth: {}

# A notification for each drain; see docs/how-to/send-notifications.md.
webhook:
  # The Secret, in the release's namespace, that holds the URL. Naming it turns notifications on.
  urlSecret: {name: "", key: url}
  # start, end or both.
  stages: end
  # slack, json or nth.
  format: slack
  # A Go template in place of the format: inline, or from a ConfigMap, which wins.
  template: ""
  templateConfigMap: {name: "", key: template}
  # These replace Content-Type: application/json. If one is secret, keep them all in a Secret, as a JSON object.
  headers: {}
  headersSecret: {name: "", key: headers}
  proxy: ""

# debug, info, warn or error.
logLevel: info
jsonLogging: false

controller:
  # One leads, and the rest stand by.
  replicas: 2
  priorityClassName: system-cluster-critical
  # Memory grows with the cluster's pods, so there is no limit: one that is too low would kill davit during a storm.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector:
    kubernetes.io/os: linux
  # Do not tolerate every taint: davit would then be scheduled onto the nodes that it has fenced.
  tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
  # Empty prefers nodes that are not labelled as spot.
  affinity: {}
  # Empty puts the replicas on different nodes if there are several, and prefers different zones.
  topologySpreadConstraints: []
  podDisruptionBudget:
    create: true
  hostNetwork: false
  # By default the pod's own address, which suits IPv4 and IPv6 clusters alike. kubectl port-forward needs 0.0.0.0 or "::".
  bindAddress: ""
  metricsPort: 9092
  probesPort: 8080
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  # The role follows the values above, and not these.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# A DaemonSet that watches each machine's metadata service, on AWS, GCE or Azure. See docs/how-to/handle-spot-interruptions.md.
agent:
  enabled: false
  # Each agent drains its own node while no controller holds the Lease. It then needs to read every pod.
  drain: false
  # See docs/how-to/reboot-nodes.md. These have the names of kured's values, and a blank leaves davit's default.
  reboot:
    # Each agent reboots its machine once that is drained. It then runs as root, privileged and with hostPID, in place of the two security contexts below, and may list every pod.
    enabled: false
    # command or signal.
    rebootMethod: ""
    # Run on the host. By default /bin/systemctl reboot.
    rebootCommand: ""
    rebootSignal: ""
    rebootDelay: ""
    # The file on the host that asks for a reboot.
    rebootSentinel: /var/run/reboot-required
    # Run on the host, in place of that file. It exits with 0 to ask for a reboot.
    rebootSentinelCommand: ""
    # How often the sentinel is looked for.
    period: ""
  # aws, gce, azure, or none for an agent that only reboots. By default the one in each Node's providerID.
  cloudProvider: ""
  # By default the link-local address that all three use.
  metadataURL: ""
  # On GCE, the machines' preemptionNoticeDuration, if they have one.
  preemptionNotice: ""
  enableSpotInterruptionDraining: true
  enableScheduledEventDraining: true
  enableASGLifecycleDraining: true
  enableRebalanceMonitoring: true
  admissionPolicy:
    # Keeps each agent to its own node. Without it, any node's agent can drain every node.
    create: true
  # EC2 gives no token to a pod off the host network, unless the instance's hop limit is 2.
  hostNetwork: true
  metricsPort: 9492
  probesPort: 9493
  priorityClassName: system-node-critical
  maxUnavailable: 25%
  resources:
    requests: {cpu: 5m, memory: 24Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
  - {operator: Exists}
  # These nodes have no metadata service, or run no DaemonSet.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, hybrid]}
          - {key: type, operator: NotIn, values: [virtual-kubelet]}
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

serviceAccount:
  create: true
  # By default the release's full name.
  name: ""
  # For IRSA: eks.amazonaws.com/role-arn. EKS Pod Identity needs none.
  annotations: {}
rbac:
  create: true
crds:
  # They upgrade with the chart and stay when it is removed. Only one release in a cluster can own them.
  create: true
criticalPodsQuota:
  # GKE admits pods of the system-critical priority classes only where a ResourceQuota covers them.
  create: true

flowSchema:
  # Keeps Lease renewals out of the API server's queue that a storm's evictions fill.
  create: true

# These two need the Prometheus Operator's CRDs, and often a label such as release: kube-prometheus-stack.
podMonitor:
  create: false
  labels: {}
  interval: 15s
prometheusRule:
  create: false
  labels: {}
  # The job label of davit's series. By default the PodMonitor's: NAMESPACE/NAME.
  job: ""
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  create: false
  # By default the release's.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

fullnameOverride: ""
# Added to every object.
commonLabels: {}
