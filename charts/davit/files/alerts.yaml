# Plain Prometheus rules. The job is the PodMonitor's for a release named davit in the namespace davit; the chart puts in the right one.
groups:
- name: davit
  rules:
  - alert: DavitNoLeader
    expr: absent(davit_leader{job="davit/davit"} == 1)
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No davit replica leads, so no node is being drained.
      description: Run davit status, and read the pods' logs. If davit is running, Prometheus is not scraping it.
  - alert: DavitNotReady
    expr: davit_ready{job="davit/davit"} == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A davit replica cannot do its work.
      description: Its log says which queue, credential, permission or CRD is missing.
  - alert: DavitQueueErrors
    expr: sum by (job, operation) (rate(davit_queue_errors_total{job="davit/davit"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: davit's calls to its queue keep failing.
      description: Failed receives delay notices. Check the queue, the IAM role and the network path to SQS.
  - alert: DavitSlowFence
    expr: >-
      histogram_quantile(0.9,
      sum by (job, le) (rate(davit_notice_to_fence_seconds_bucket{job="davit/davit", cause="SpotInterruption"}[15m]))) > 10
    labels: {severity: warning}
    annotations:
      summary: Over a tenth of spot nodes were fenced more than 10 s after their notice.
      description: Look for another reader of the queue, a change of leader, or a slow API server or webhook.
  - alert: DavitDrainAtRisk
    expr: sum by (job) (davit_drains_at_risk{job="davit/davit"}) > 0
    labels: {severity: warning}
    annotations:
      summary: A node is past half of its notice with pods that are not yet leaving.
      description: Run davit status, then davit explain on the node.
  - alert: DavitDrainBlocked
    expr: sum by (job) (davit_blocked_pods{job="davit/davit"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Pods have held drains up for 30 minutes.
      description: Run davit status, then davit explain on the node.
  - alert: DavitQueuedTooLong
    expr: time() - max by (job) (davit_oldest_queued_timestamp_seconds{job="davit/davit"} > 0) > 3600
    labels: {severity: warning}
    annotations:
      summary: A voluntary drain has been queued for over an hour.
      description: Run davit status for what it waits for, and kubectl get disruptionpolicies -o yaml for who holds the slots.
  - alert: DavitHalted
    expr: sum by (job) (davit_halting_losses{job="davit/davit"}) > 0
    labels: {severity: critical}
    annotations:
      summary: Pods or a machine that a disruption took have not come back, so voluntary work is halted.
      description: Run davit status, which names the app or the machine. Bring it back, or accept the loss with davit resume.
  - alert: DavitWorkloadDown
    expr: >-
      time() - min by (job, kind, workload, cause, disrupted_node)
      (davit_workload_down_timestamp_seconds{job="davit/davit"}) > 120
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.kind }} {{ $labels.workload }} has had no Ready pod for 2 minutes, because of {{ $labels.cause }} of {{ $labels.disrupted_node }}."
      description: Run davit status, and describe the workload's pods to see why they do not start.
  - alert: DavitShrinkHalted
    expr: sum by (job) (davit_halted_shrinks{job="davit/davit"}) > 0
    labels: {severity: warning}
    annotations:
      summary: A pod was killed for memory after davit lowered it, so the rest of its workload keeps its size.
      description: Run davit status, which names the pod. Raise the VPA's minAllowed, or try again with davit resume.
  - alert: DavitWorkloadShort
    expr: >-
      time() - min by (job, kind, workload, cause, disrupted_node)
      (davit_workload_short_timestamp_seconds{job="davit/davit"}) > 900
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }} {{ $labels.workload }} has been short of Ready pods for 15 minutes, because of {{ $labels.cause }} of {{ $labels.disrupted_node }}."
      description: Run davit status, and describe the workload's pods to see why they do not start.
  - alert: DavitKindUnknown
    expr: max by (job, kind) (davit_kind_unknown{job="davit/davit"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: davit cannot list or read one kind of object, so the voluntary work that it could forbid waits.
      description: The kind label names it, and davit's log has the error.
  - alert: DavitHistoryUnavailable
    expr: max by (job) (davit_vpas_awaiting_history{job="davit/davit"}) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: The recommender cannot read a history from Prometheus, so it lowers no target and stores no checkpoint for that VPA.
      description: The VPA's FetchingHistory condition has the cause.
  - alert: DavitInvalidPolicy
    expr: sum by (job) (davit_invalid_policies{job="davit/davit"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A DisruptionPolicy cannot be used, so voluntary work on its nodes waits.
      description: Run kubectl get disruptionpolicies -o wide for the reason.
  - alert: DavitRepairHalted
    expr: sum by (job) (davit_halted_repairs{job="davit/davit"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Too much of a pool is unhealthy for davit to repair any of it.
      description: The RepairHalted condition of the DisruptionPolicy has the count. Look for a cause that the nodes share.
  - alert: DavitRolloutHalted
    expr: sum by (job) (davit_rollouts{job="davit/davit", phase="Halted"}) > 0
    labels: {severity: warning}
    annotations:
      summary: A rollout has halted, because pods or nodes fail after its update.
      description: Run davit status, which lists them. Fix the image or the Job, or run davit resume.
  - alert: DavitRolloutBlocked
    expr: sum by (job) (davit_rollouts{job="davit/davit", phase=~"Blocked|Refused"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A rollout cannot go on without a person.
      description: Run davit status, which says what blocks it.
  - alert: DavitBuiltInControllersRunning
    expr: sum by (job) (increase(davit_built_in_controller_writes_total{job="davit/davit"}[30m])) > 0
    labels: {severity: critical}
    annotations:
      summary: kube-controller-manager and davit are both managing node health.
      description: Turn off its node lifecycle and taint eviction controllers, or run davit with --node-health=assist.
  - alert: DavitPDBOverridden
    expr: sum by (job) (increase(davit_pdb_overrides_total{job="davit/davit"}[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: davit deleted a pod past its PodDisruptionBudget to meet a deadline.
      description: A warning Event on the pod names the budget. Check that the workload has recovered.
  - alert: DavitEvictionsUnprotected
    expr: sum by (job, reason) (increase(davit_eviction_reviews_total{job="davit/davit", reason=~"FailedOpen|HoldRanOut"}[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: The guard let an eviction through because its hold ran out, or because davit could not act.
      description: The replicas' logs name the pod and the caller. Run davit report to see what it did to the apps.
  - alert: DavitMalformedNotices
    expr: sum by (job) (increase(davit_queue_messages_total{job="davit/davit", kind="malformed"}[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: davit discarded messages that it could not read.
      description: The leader's log has the reason. Look for an input transformer on an EventBridge rule.
