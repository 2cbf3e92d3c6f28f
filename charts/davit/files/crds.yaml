---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodedisruptions.davit.dev
spec:
  group: davit.dev
  names:
    categories:
    - davit
    kind: NodeDisruption
    plural: nodedisruptions
    shortNames:
    - nd
    singular: nodedisruption
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.cause
      name: Cause
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.podsLeft
      name: Pods left
      type: integer
    - jsonPath: .spec.deadline
      name: Deadline
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.providerID
      name: Provider ID
      priority: 1
      type: string
    - jsonPath: .spec.eviction.users[0]
      name: Asked by
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One reason to take the pods off one node. Create it to drain the node; cancel
          or delete it to undo that.
        properties:
          spec:
            description: Which node is disrupted, why, and by when.
            properties:
              cancelled:
                description: Set to true to undo the disruption. A cancelled record stays cancelled.
                type: boolean
              cause:
                description: Why the node is disrupted. Cannot change.
                enum:
                - Manual
                - SpotInterruption
                - Rebalance
                - ScheduledMaintenance
                - ScaleIn
                - InstanceStopped
                - Unhealthy
                - Rollout
                - Eviction
                type: string
              deadline:
                description: "When the machine goes, such as 2027-01-01T12:00:00Z. It is hard: grace is cut to fit, and PodDisruptionBudgets give way in time. A drain that begins more than 5 minutes after it, as after an outage of davit, overrides nothing."
                format: date-time
                nullable: true
                type: string
              eviction:
                description: >-
                  Who is evicting, for the cause Eviction. The guard writes it. davit then raises
                  no fence and evicts nothing itself.
                nullable: true
                properties:
                  admittedAt:
                    description: When the guard let the node go ahead with no slot.
                    format: date-time
                    nullable: true
                    type: string
                  askedAt:
                    description: When it last asked, to within 10 s.
                    format: date-time
                    type: string
                  pods:
                    default: []
                    description: "The pods whose eviction has been held, and is still asked for: the first 250."
                    items:
                      description: A pod whose eviction has been held.
                      properties:
                        askedAt:
                          description: When it was last asked for.
                          format: date-time
                          type: string
                        pod:
                          description: The pod, as namespace/name.
                          maxLength: 317
                          type: string
                        since:
                          description: When it was first held. The bound on its hold counts from then.
                          format: date-time
                          type: string
                        uid:
                          description: Its UID.
                          maxLength: 64
                          type: string
                      required:
                      - askedAt
                      - pod
                      - since
                      - uid
                      type: object
                    maxItems: 250
                    type: array
                  reason:
                    description: Why it evicts. Pods that read their annotations are told this.
                    enum:
                    - Unknown
                    - Consolidation
                    - Drift
                    - ScaleDown
                    - Drain
                    type: string
                  tool:
                    description: The tool that asked last, as told by its marks on the node and on the eviction.
                    enum:
                    - Other
                    - Karpenter
                    - ClusterAutoscaler
                    - Descheduler
                    type: string
                  users:
                    description: "The users and service accounts that have asked: the first 8."
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 8
                    type: array
                required:
                - askedAt
                - reason
                - tool
                - users
                type: object
              force:
                description: A Manual record may have a deadline only when this is true.
                type: boolean
              giveUpAt:
                description: >-
                  When the drain is undone, if pods are still left by then. Only for a Manual
                  record.
                format: date-time
                nullable: true
                type: string
              hook:
                description: >-
                  The Auto Scaling lifecycle action that holds the machine until it is drained.
                  Cannot change.
                nullable: true
                properties:
                  group:
                    description: The Auto Scaling group.
                    maxLength: 255
                    minLength: 1
                    type: string
                  name:
                    description: The lifecycle hook.
                    maxLength: 255
                    minLength: 1
                    type: string
                  token:
                    description: The lifecycle action's token. Without it, the action is named by its instance.
                    maxLength: 64
                    nullable: true
                    type: string
                required:
                - group
                - name
                type: object
              ignoreDoNotDisrupt:
                description: >-
                  Drain past the do-not-disrupt markers of the node and its pods.
                  PodDisruptionBudgets still hold.
                type: boolean
              ignoreRoom:
                description: Drain even if a pod would have nowhere to go. PodDisruptionBudgets still hold.
                type: boolean
              nodeName:
                description: The Node to drain. Cannot change.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              nodeUID:
                description: >-
                  Pins the record to one Node, so that a later node of the same name is spared.
                  Sources set it. Cannot change.
                maxLength: 64
                minLength: 1
                nullable: true
                type: string
              notice:
                description: >-
                  The cloud notice that the record was made from. Leave it out of a hand-written
                  record, which is then never collected.
                nullable: true
                properties:
                  action:
                    description: >-
                      What the cloud does to the machine, in the cloud's word, such as terminate,
                      stop or hibernate.
                    maxLength: 64
                    nullable: true
                    type: string
                  channel:
                    description: "Where it was seen: queue, ec2-status, imds, gce or azure."
                    maxLength: 64
                    nullable: true
                    type: string
                  description:
                    description: The cloud's own description or code for the event, if it gave one.
                    maxLength: 256
                    nullable: true
                    type: string
                  id:
                    description: The cloud's id for the event.
                    maxLength: 256
                    nullable: true
                    type: string
                  kind:
                    description: The kind of notice, such as spot, capacity-reservation, rebalance or stopping.
                    maxLength: 64
                    type: string
                  time:
                    description: When the cloud issued it.
                    format: date-time
                    type: string
                required:
                - kind
                - time
                type: object
              providerID:
                description: >-
                  The machine, as in a Node's spec.providerID. Enough by itself for an instance
                  that has no Node yet. Cannot change.
                maxLength: 1024
                minLength: 1
                nullable: true
                type: string
              repair:
                description: >-
                  The repair rule that the node matched. The record ends when the node recovers,
                  or no policy has that rule. Cannot change.
                nullable: true
                properties:
                  condition:
                    description: The type of the Node's condition.
                    maxLength: 316
                    minLength: 1
                    type: string
                  status:
                    description: Its status.
                    enum:
                    - "True"
                    - "False"
                    - Unknown
                    type: string
                required:
                - condition
                - status
                type: object
              revisedAt:
                description: >-
                  The time of the newest notice that has moved the deadline, so that an older one
                  cannot move it back. Sources set it.
                format: date-time
                nullable: true
                type: string
              rollout:
                description: The rollout that is removing the node. Cannot change.
                nullable: true
                properties:
                  handsOver:
                    description: >-
                      Another tool acts on the node's Drained condition, so that is true only from
                      the hand-over until the reboot.
                    type: boolean
                  name:
                    description: A NodeRollout's name, or a MachineDeployment's namespace/name.
                    maxLength: 317
                    minLength: 1
                    type: string
                  scaleDown:
                    description: The machine is only one too many, so no budget with a schedule holds it back.
                    type: boolean
                  version:
                    description: A resourceVersion of the NodeRollout that listed the node as leaving.
                    maxLength: 20
                    nullable: true
                    type: string
                required:
                - name
                type: object
              source:
                description: >-
                  The program that made the record, such as davit drain. The record is then
                  collected a day after it ends.
                maxLength: 64
                minLength: 1
                nullable: true
                type: string
              windowEnd:
                description: >-
                  When a maintenance window closes. A node that is Ready after that returns to
                  service, even with no reboot.
                format: date-time
                nullable: true
                type: string
            required:
            - cause
            type: object
            x-kubernetes-validations:
            - message: name the node in nodeName, or its machine in providerID
              rule: has(self.nodeName) || has(self.providerID)
            - message: "nodeName must be a node's name as kubectl get nodes shows it: lower case, with no spaces"
              rule: "!has(self.nodeName) || self.nodeName.matches('^[a-z0-9][-a-z0-9.]*$')"
            - message: hook needs providerID
              rule: "!has(self.hook) || has(self.providerID)"
            - message: nodeUID needs nodeName
              rule: "!has(self.nodeUID) || has(self.nodeName)"
            - message: "a deadline overrides PodDisruptionBudgets, so a Manual record may have one only with force: true"
              rule: self.cause != 'Manual' || !has(self.deadline) || (has(self.force) && self.force)
            - message: a cancelled record stays cancelled; create a new one
              rule: "!(has(oldSelf.cancelled) && oldSelf.cancelled) || (has(self.cancelled) && self.cancelled)"
            - message: only a Manual record may have giveUpAt
              rule: self.cause == 'Manual' || !has(self.giveUpAt)
            - message: >-
                the cause Eviction is for the records that the guard writes; to drain a node,
                use Manual
              rule: "has(self.eviction) ? self.cause == 'Eviction' && has(self.nodeUID) && !has(self.deadline) && !has(self.hook) && !has(self.rollout) : self.cause != 'Eviction'"
            - message: cause cannot change; create a new record
              rule: self.cause == oldSelf.cause
            - message: nodeName cannot change; create a new record
              rule: "has(self.nodeName) ? has(oldSelf.nodeName) && self.nodeName == oldSelf.nodeName : !has(oldSelf.nodeName)"
            - message: providerID cannot change; create a new record
              rule: "has(self.providerID) ? has(oldSelf.providerID) && self.providerID == oldSelf.providerID : !has(oldSelf.providerID)"
            - message: nodeUID cannot change; create a new record
              rule: "has(self.nodeUID) ? has(oldSelf.nodeUID) && self.nodeUID == oldSelf.nodeUID : !has(oldSelf.nodeUID)"
            - message: notice cannot change; create a new record
              rule: "has(self.notice) ? has(oldSelf.notice) && self.notice == oldSelf.notice : !has(oldSelf.notice)"
            - message: hook cannot change; create a new record
              rule: "has(self.hook) ? has(oldSelf.hook) && self.hook == oldSelf.hook : !has(oldSelf.hook)"
            - message: repair cannot change; create a new record
              rule: "has(self.repair) ? has(oldSelf.repair) && self.repair == oldSelf.repair : !has(oldSelf.repair)"
            - message: rollout cannot change; create a new record
              rule: "has(self.rollout) ? has(oldSelf.rollout) && self.rollout == oldSelf.rollout : !has(oldSelf.rollout)"
            - message: deadline must be before the year 9000; leave it out to have none
              rule: "!has(self.deadline) || self.deadline < timestamp('9000-01-01T00:00:00Z')"
            - message: windowEnd must be before the year 9000; leave it out to have none
              rule: "!has(self.windowEnd) || self.windowEnd < timestamp('9000-01-01T00:00:00Z')"
            - message: giveUpAt must be before the year 9000; leave it out to have none
              rule: "!has(self.giveUpAt) || self.giveUpAt < timestamp('9000-01-01T00:00:00Z')"
          status:
            description: What davit has done about the disruption.
            nullable: true
            properties:
              blockers:
                description: "The pods that hold the drain up: the first 250."
                items:
                  description: A pod that holds a drain up.
                  properties:
                    budgets:
                      description: The PodDisruptionBudgets that hold it, as namespace/name.
                      items:
                        type: string
                      type: array
                    message:
                      description: The reason, in a sentence.
                      type: string
                    pod:
                      description: The pod, as namespace/name.
                      type: string
                    reason:
                      description: What holds it.
                      enum:
                      - DisruptionBudget
                      - SeveralBudgets
                      - EvictionRefused
                      - EvictionFailing
                      - StuckTerminating
                      - Protected
                      - DoNotDisrupt
                      - AwaitingReplacement
                      - Recreated
                      - WorkloadShort
                      - NoRoom
                      - Deferred
                      type: string
                  required:
                  - message
                  - pod
                  - reason
                  type: object
                nullable: true
                type: array
              bootID:
                description: That Node's boot ID. Another one shows that the machine has come back.
                nullable: true
                type: string
              deadlineSince:
                description: >-
                  When that deadline became known or, for a scheduled drain, when it became due.
                  PodDisruptionBudgets keep the first half of the time from here to the deadline.
                format: date-time
                nullable: true
                type: string
              deferredSince:
                description: >-
                  When a pod first put the drain off, with davit.dev/window or davit.dev/not-now.
                  drain.maxDeferral counts from then.
                format: date-time
                nullable: true
                type: string
              drainedAt:
                description: When the node was Drained.
                format: date-time
                nullable: true
                type: string
              emptiedAt:
                description: >-
                  When the last pod first was gone. Volumes, load balancers and DaemonSets may
                  still keep the node from being Drained.
                format: date-time
                nullable: true
                type: string
              endedAt:
                description: When the record became Finished or Cancelled.
                format: date-time
                nullable: true
                type: string
              exemption:
                description: >-
                  Why a voluntary drain is under way with no slot. If that ends while pods are
                  left, the record is Queued again.
                enum:
                - NotReady
                - Deadline
                - Karpenter
                - OtherDrain
                - Admitted
                - HoldRanOut
                - null
                nullable: true
                type: string
              fencedAt:
                description: When the node was fenced.
                format: date-time
                nullable: true
                type: string
              holdEndsAt:
                description: "When the guard stops holding another tool's evictions: for the node's turn while Queued, and otherwise for good."
                format: date-time
                nullable: true
                type: string
              latePods:
                description: >-
                  The pods that were created on the node after the fence. They are evicted for
                  only a few rounds.
                nullable: true
                properties:
                  rounds:
                    description: How many times such pods have come, each time after an earlier one had gone.
                    format: int32
                    type: integer
                  uids:
                    description: The UIDs of those of the latest round.
                    items:
                      type: string
                    type: array
                  workloads:
                    description: The workloads that have had a round, as kind and namespace/name.
                    items:
                      type: string
                    type: array
                required:
                - rounds
                - uids
                - workloads
                type: object
              message:
                description: What is happening, in a sentence.
                nullable: true
                type: string
              nodeName:
                description: The Node that the record was pinned to when first seen.
                nullable: true
                type: string
              nodeUID:
                description: That Node's UID.
                nullable: true
                type: string
              notification:
                description: >-
                  What the webhook is told of this drain, kept so that a new leader can tell it.
                  Only while a webhook is set.
                nullable: true
                properties:
                  end:
                    description: How the drain ended.
                    nullable: true
                    properties:
                      at:
                        description: When.
                        format: date-time
                        type: string
                      outcome:
                        description: What ended it.
                        enum:
                        - Drained
                        - Cancelled
                        - NodeGone
                        - DeadlinePassed
                        - Cordoned
                        type: string
                      podsLeft:
                        description: "Those pods, as namespace/name: the first 250."
                        items:
                          type: string
                        type: array
                      podsLeftCount:
                        description: How many pods had yet to leave.
                        format: int32
                        type: integer
                      shortWorkloadCount:
                        default: 0
                        description: >-
                          How many of the workloads that lost a pod with the node were short of Ready
                          pods.
                        format: int32
                        type: integer
                      shortWorkloads:
                        default: []
                        description: "Those workloads: the worst 50."
                        items:
                          description: A workload that was short of Ready pods when a drain ended.
                          properties:
                            because:
                              default: []
                              description: "The disruptions that it had yet to recover from, as in \"SpotInterruption of NODE\": the first 5."
                              items:
                                type: string
                              type: array
                            kind:
                              default: ""
                              description: Its kind, such as Deployment.
                              type: string
                            name:
                              default: ""
                              description: Its name, as namespace/name.
                              type: string
                            ready:
                              default: 0
                              description: How many Ready pods it had.
                              format: int32
                              type: integer
                            wanted:
                              default: 0
                              description: How many it needed to be back.
                              format: int32
                              type: integer
                          type: object
                        type: array
                    required:
                    - at
                    - outcome
                    - podsLeft
                    - podsLeftCount
                    type: object
                  id:
                    default: ""
                    description: Names the drain, which several records may share.
                    type: string
                  nodeLabels:
                    default: []
                    description: The Node's labels then, as key=value.
                    items:
                      type: string
                    type: array
                  otherPods:
                    default: []
                    description: "The node's other pods, such as those of DaemonSets: the first 250."
                    items:
                      type: string
                    type: array
                  podCount:
                    default: 0
                    description: How many pods had to leave.
                    format: int32
                    type: integer
                  pods:
                    default: []
                    description: "Those pods, as namespace/name: the first 250."
                    items:
                      type: string
                    type: array
                  providerID:
                    default: ""
                    description: The Node's spec.providerID.
                    type: string
                  settled:
                    description: The last stage that needs no more sending.
                    enum:
                    - Start
                    - End
                    - null
                    nullable: true
                    type: string
                  startedAt:
                    default: "1970-01-01T00:00:00Z"
                    description: When the drain began.
                    format: date-time
                    type: string
                type: object
              observedDeadline:
                description: The deadline that deadlineSince refers to.
                format: date-time
                nullable: true
                type: string
              phase:
                description: How far the disruption has come. A record is live until Finished or Cancelled.
                enum:
                - Noted
                - Scheduled
                - Queued
                - Draining
                - Drained
                - Finished
                - Cancelled
                - null
                nullable: true
                type: string
              podsLeft:
                description: Pods that must still leave, terminating ones included.
                format: int32
                nullable: true
                type: integer
              podsTotal:
                description: The most pods that the drain has had left.
                format: int32
                nullable: true
                type: integer
              queue:
                description: What the record waits for, while it is Queued.
                nullable: true
                properties:
                  allowed:
                    description: How many nodes it allows to be down.
                    format: int32
                    nullable: true
                    type: integer
                  budget:
                    description: The budget that is full.
                    nullable: true
                    type: string
                  holders:
                    description: "The nodes that fill the budget: the first 250, and only on a record that has a position."
                    items:
                      description: A node that counts against a budget.
                      properties:
                        disruption:
                          description: The NodeDisruption, if it is davit that takes the node out.
                          nullable: true
                          type: string
                        node:
                          description: The node.
                          type: string
                        reason:
                          description: Why it counts as down.
                          enum:
                          - Disrupted
                          - NotReady
                          - Cordoned
                          - Deleting
                          - ClusterAutoscaler
                          - Karpenter
                          - Kured
                          - OtherTool
                          - Gone
                          type: string
                      required:
                      - node
                      - reason
                      type: object
                    nullable: true
                    type: array
                  position:
                    description: The record's place in that budget's line, from 1. Only the first 10 have one.
                    format: int32
                    nullable: true
                    type: integer
                  reason:
                    description: The kind of obstacle.
                    enum:
                    - Budget
                    - Settling
                    - Paused
                    - InvalidPolicy
                    - DoNotDisrupt
                    - Ledger
                    - RepairHalted
                    - Halted
                    - Pace
                    - NoRoom
                    - Retrying
                    - Window
                    - Gate
                    - Deferred
                    type: string
                  since:
                    description: When the record joined the queue.
                    format: date-time
                    type: string
                required:
                - reason
                - since
                type: object
              releasedAt:
                description: When the lifecycle hook was completed, or found to be over.
                format: date-time
                nullable: true
                type: string
              repair:
                description: How far the steps of the record's repair rule have come.
                nullable: true
                properties:
                  healthySince:
                    description: >-
                      Since when the node has looked well, with no reboot still to come.
                      repair.healthyDelay counts from then.
                    format: date-time
                    nullable: true
                    type: string
                  steps:
                    default: []
                    description: >-
                      The steps so far, in the rule's order. The last is the current one, unless it
                      has ended.
                    items:
                      description: >-
                        One step of a repair. It is stored before it is carried out, so a later change
                        to the rule does not alter it.
                      properties:
                        actedAt:
                          description: >-
                            When davit saw that the agent had taken the order, the remediation was created,
                            or the replacement was accepted.
                          format: date-time
                          nullable: true
                          type: string
                        action:
                          description: What the step does.
                          enum:
                          - Reboot
                          - Template
                          - Replace
                          - Remediate
                          type: string
                        bootID:
                          description: The boot that a Reboot is for. No other boot is rebooted for it.
                          nullable: true
                          type: string
                        endedAt:
                          description: When it failed or was skipped.
                          format: date-time
                          nullable: true
                          type: string
                        failure:
                          description: Why it did.
                          nullable: true
                          type: string
                        removedAt:
                          description: When its remediation was deleted, or was found not to exist.
                          format: date-time
                          nullable: true
                          type: string
                        startedAt:
                          description: When its turn came.
                          format: date-time
                          type: string
                        template:
                          description: Its remediation template.
                          nullable: true
                          properties:
                            apiVersion:
                              description: Its group and version, such as self-node-remediation.medik8s.io/v1alpha1.
                              maxLength: 317
                              minLength: 1
                              type: string
                            kind:
                              description: Its kind, which ends in Template.
                              maxLength: 63
                              minLength: 1
                              type: string
                            name:
                              description: Its name.
                              maxLength: 253
                              minLength: 1
                              type: string
                            namespace:
                              description: Its namespace, in which the remediation is created too.
                              maxLength: 63
                              minLength: 1
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          - namespace
                          type: object
                        timeout:
                          description: Its timeout, as the rule had it.
                          maxLength: 32
                          nullable: true
                          type: string
                        timeoutAt:
                          description: >-
                            When it times out. A step that is held before it has taken effect has no such
                            time.
                          format: date-time
                          nullable: true
                          type: string
                      required:
                      - action
                      - startedAt
                      type: object
                    type: array
                type: object
              replacedAt:
                description: >-
                  When the machine's Auto Scaling group agreed to replace it, or Cluster API was
                  asked to.
                format: date-time
                nullable: true
                type: string
              retry:
                description: >-
                  The tries that could not finish, after each of which the node was given back so
                  that another could go.
                nullable: true
                properties:
                  blocker:
                    description: The first pod that held the last try up.
                    nullable: true
                    properties:
                      budgets:
                        description: The PodDisruptionBudgets that hold it, as namespace/name.
                        items:
                          type: string
                        type: array
                      message:
                        description: The reason, in a sentence.
                        type: string
                      pod:
                        description: The pod, as namespace/name.
                        type: string
                      reason:
                        description: What holds it.
                        enum:
                        - DisruptionBudget
                        - SeveralBudgets
                        - EvictionRefused
                        - EvictionFailing
                        - StuckTerminating
                        - Protected
                        - DoNotDisrupt
                        - AwaitingReplacement
                        - Recreated
                        - WorkloadShort
                        - NoRoom
                        - Deferred
                        type: string
                    required:
                    - message
                    - pod
                    - reason
                    type: object
                  givenBackAt:
                    description: >-
                      When the node was last given back. The record's place in the queue counts from
                      then.
                    format: date-time
                    type: string
                  tries:
                    description: How many there have been.
                    format: int32
                    type: integer
                required:
                - givenBackAt
                - tries
                type: object
              stuckSince:
                description: Since when pods have held a voluntary drain up, with none leaving.
                format: date-time
                nullable: true
                type: string
              then:
                description: What follows, once the node is Drained.
                enum:
                - KeepFenced
                - GiveBack
                - Replace
                - Remediate
                - null
                nullable: true
                type: string
              toleratingPods:
                description: >-
                  Pods, as namespace/name, that tolerate the fence and were bound after it. They
                  are not waited for, and only a deadline evicts them. The first 250.
                items:
                  type: string
                nullable: true
                type: array
              workloads:
                description: "What the disruption did to each workload that lost a pod: the 250 worst. It is kept up after the record has ended, until each is back."
                items:
                  description: What the disruption did to one workload, or to one pod that has no owner.
                  properties:
                    apiVersion:
                      description: Its API version, unless the kind is built in.
                      nullable: true
                      type: string
                    degraded:
                      description: >-
                        When it had fewer Ready pods than wanted, or none. Beyond 16 spans, the two
                        that are closest are joined.
                      items:
                        description: A stretch of time.
                        properties:
                          end:
                            description: When it ended. It has no end while it lasts.
                            format: date-time
                            nullable: true
                            type: string
                          start:
                            description: When it began.
                            format: date-time
                            type: string
                        required:
                        - start
                        type: object
                      type: array
                    down:
                      description: When it had no Ready pod. The same limit applies.
                      items:
                        description: A stretch of time.
                        properties:
                          end:
                            description: When it ended. It has no end while it lasts.
                            format: date-time
                            nullable: true
                            type: string
                          start:
                            description: When it began.
                            format: date-time
                            type: string
                        required:
                        - start
                        type: object
                      type: array
                    graceCut:
                      description: One of its pods got less than its terminationGracePeriodSeconds.
                      type: boolean
                    kind:
                      default: ""
                      description: >-
                        The workload's kind, such as Deployment. It is Pod for a pod that has no owner,
                        which is gone for good.
                      type: string
                    name:
                      default: ""
                      description: Its name.
                      type: string
                    namespace:
                      default: ""
                      description: Its namespace.
                      type: string
                    pdbOverridden:
                      description: One of its pods was deleted past a PodDisruptionBudget.
                      type: boolean
                    ready:
                      default: 0
                      description: How many it had at workloadsObservedAt. A change of this alone is not written.
                      format: int32
                      type: integer
                    readyOnNode:
                      default: 0
                      description: >-
                        How many of those were on the node. A change of this alone is not written
                        either.
                      format: int32
                      type: integer
                    takenAt:
                      default: "1970-01-01T00:00:00Z"
                      description: When the disruption last took one of its pods.
                      format: date-time
                      type: string
                    wanted:
                      default: 0
                      description: "How many Ready pods it must have to be back: as many as before the disruption, or fewer if it wants fewer."
                      format: int32
                      type: integer
                  type: object
                type: array
              workloadsObservedAt:
                description: >-
                  When workloads was last written. A new leader works out from the pods what has
                  happened since.
                format: date-time
                nullable: true
                type: string
              workloadsOmitted:
                description: How many more workloads lost a pod, at least.
                format: int32
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: NodeDisruption
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disruptionpolicies.davit.dev
spec:
  group: davit.dev
  names:
    categories:
    - davit
    kind: DisruptionPolicy
    plural: disruptionpolicies
    singular: disruptionpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Valid
      type: string
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.down
      name: Down
      type: integer
    - jsonPath: .status.queued
      name: Queued
      type: integer
    - jsonPath: .status.nextWindowAt
      name: Next window
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[0].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Budgets for a pool of nodes, and how each cause of disruption is handled there.
          Every policy that selects a node binds it.
        properties:
          spec:
            description: How many of some nodes may be down at once, and how they are drained.
            properties:
              budgets:
                description: >-
                  Limits on the nodes that are down, for any reason, when a voluntary drain
                  starts. At most 25.
                items:
                  properties:
                    causes:
                      description: >-
                        The causes that must keep to it. By default every voluntary one. Eviction is
                        another tool's, under --guard-evictions. Resize keeps only to a budget of 0. Nodes
                        that are down for other causes still count against it. SpotInterruption, ScaleIn
                        and InstanceStopped never wait, even if they are named.
                      items:
                        enum:
                        - Manual
                        - SpotInterruption
                        - Rebalance
                        - ScheduledMaintenance
                        - ScaleIn
                        - InstanceStopped
                        - Unhealthy
                        - Rollout
                        - Resize
                        - Eviction
                        type: string
                      maxItems: 16
                      minItems: 1
                      nullable: true
                      type: array
                    duration:
                      description: How long it stays in force each time.
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                        rule: >-
                          self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                    nodes:
                      description: >-
                        A count, or a percentage of the pool, rounded up. 0 stops voluntary drains from
                        starting.
                      pattern: ^[0-9]+%?$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: nodes must be a count from 0, or a whole percentage from 0% to 100%
                        rule: "type(self) == int ? self >= 0 : size(self) <= 3 || self == '100%'"
                    per:
                      description: >-
                        A label's key. The budget then applies to the nodes of each value separately.
                        Nodes without the label share one budget.
                      maxLength: 317
                      minLength: 1
                      nullable: true
                      type: string
                    schedule:
                      description: >-
                        When the budget comes into force, as five cron fields or a name such as @daily.
                        By default it always is. A drain that is under way goes on when the budget comes
                        into force.
                      maxLength: 128
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          schedule must be five cron fields, such as "0 9 * * 1-5", or a name such as
                          @daily; a time zone goes in timeZone
                        rule: self.matches(r'^\s*(@[a-zA-Z]+|\S+(\s+\S+){4})\s*$')
                    timeZone:
                      description: The schedule's time zone, such as Europe/Berlin. By default UTC.
                      maxLength: 64
                      nullable: true
                      type: string
                  required:
                  - nodes
                  type: object
                  x-kubernetes-validations:
                  - message: schedule and duration go together
                    rule: has(self.schedule) == has(self.duration)
                  - message: timeZone needs a schedule
                    rule: "!has(self.timeZone) || has(self.schedule)"
                maxItems: 25
                nullable: true
                type: array
              causes:
                description: What is done for each cause.
                items:
                  properties:
                    action:
                      description: >-
                        Ignore it, only record it, fence the node, or also drain it. By default as
                        davit's flags say.
                      enum:
                      - Ignore
                      - Record
                      - Cordon
                      - Drain
                      - null
                      nullable: true
                      type: string
                    cause:
                      description: The cause that this entry is for.
                      enum:
                      - Manual
                      - SpotInterruption
                      - Rebalance
                      - ScheduledMaintenance
                      - ScaleIn
                      - InstanceStopped
                      - Unhealthy
                      - Rollout
                      - Eviction
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          another tool carries out an Eviction; limit it with budgets, windows and
                          evictions
                        rule: self != 'Eviction'
                    giveBackAfter:
                      description: >-
                        How long after the drain the node is given back. By default 1h. A Rebalance
                        that is still queued an hour after it came, or not done an hour after its fence, is
                        Finished. A longer value extends that hour.
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                        rule: >-
                          self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                    leadTime:
                      description: >-
                        How long before its deadline the work is due. By default
                        --maintenance-lead-time for ScheduledMaintenance, and otherwise at once.
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                        rule: >-
                          self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                    then:
                      description: >-
                        What follows the drain. Replace has the node's Auto Scaling group terminate it
                        and launch another, and Remediate asks Cluster API to. By default GiveBack for
                        Rebalance, and otherwise KeepFenced. A node that also has a Manual NodeDisruption
                        is kept, unless Manual says Replace or Remediate too.
                      enum:
                      - KeepFenced
                      - GiveBack
                      - Replace
                      - Remediate
                      - null
                      nullable: true
                      type: string
                  required:
                  - cause
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      a Rebalance may lead to nothing, so it cannot keep its node fenced for ever;
                      use GiveBack or Replace
                    rule: "!has(self.then) || self.then != 'KeepFenced' || self.cause != 'Rebalance'"
                  - message: a node that the cloud is about to take cannot be given back
                    rule: "!has(self.then) || self.then != 'GiveBack' || self.cause in ['Manual', 'Rebalance', 'Unhealthy', 'Rollout']"
                  - message: Replace or Remediate needs the action Drain, and a cause other than ScaleIn
                    rule: "!has(self.then) || !(self.then in ['Replace', 'Remediate']) || (self.cause != 'ScaleIn' && (!has(self.action) || self.action == 'Drain'))"
                  - message: "giveBackAfter needs then: GiveBack"
                    rule: "!has(self.giveBackAfter) || (has(self.then) ? self.then == 'GiveBack' : self.cause == 'Rebalance')"
                maxItems: 16
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: each cause may be listed once
                  rule: self.all(a, self.exists_one(b, a.cause == b.cause))
              drain:
                description: How these nodes are drained.
                nullable: true
                properties:
                  barePods:
                    description: >-
                      What a voluntary drain does with a pod that has no controller. By default
                      Evict. A pod whose annotation cluster-autoscaler.kubernetes.io/safe-to-evict is true
                      is evicted anyway.
                    enum:
                    - Evict
                    - Wait
                    - null
                    nullable: true
                    type: string
                  daemonSets:
                    description: >-
                      Stop evicts the pods of DaemonSets, last. By default Leave. The annotation
                      cluster-autoscaler.kubernetes.io/enable-ds-eviction decides for a single pod. A pod
                      that tolerates davit's taint is left.
                    enum:
                    - Leave
                    - Stop
                    - null
                    nullable: true
                    type: string
                  emptyDir:
                    description: >-
                      What a voluntary drain does with a pod that has an emptyDir volume. By default
                      Evict. A pod is evicted anyway if it is safe-to-evict, or names all such volumes
                      in cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes.
                    enum:
                    - Evict
                    - Wait
                    - null
                    nullable: true
                    type: string
                  loadBalancerDelay:
                    description: >-
                      How long load balancers get to let go of the node, after the last pod has gone.
                      By default none.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                  maxDeferral:
                    description: >-
                      The longest that pods may hold their node with davit.dev/window or
                      davit.dev/not-now. By default 7d.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                  stuckTimeout:
                    description: >-
                      How long pods may hold a voluntary drain up before it gives its node back, if
                      that lets another go. By default 2m. It doubles with each try, five times.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                  surge:
                    description: >-
                      Start a replacement before evicting a pod of any Deployment that does not opt
                      out. Needs --surge.
                    nullable: true
                    type: boolean
                  volumeDetachTimeout:
                    description: >-
                      The longest wait for volumes to detach, after the last pod has gone. By default
                      5m.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                  waitForJobs:
                    description: >-
                      How long after the fence a voluntary drain waits for the pods of Jobs to
                      finish. By default not at all.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                  waitForRoom:
                    description: >-
                      A voluntary drain waits while a Ready pod would have nowhere to go. By default
                      true. Set it to false for a pool whose pods come back only with their node, or
                      with the machine that replaces it.
                    nullable: true
                    type: boolean
                type: object
              evictions:
                description: >-
                  How long other tools' evictions from these nodes may be held. Needs
                  --guard-evictions.
                nullable: true
                properties:
                  maxHold:
                    description: >-
                      The longest that a pod's eviction is held. Its last third, up to 5m, is spent
                      only on a replacement. By default 1h for Karpenter, cluster-autoscaler and the
                      descheduler, and otherwise 12m.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                  undoAfter:
                    description: >-
                      How long after the caller's last try a surge is undone, and at least 30s. By
                      default 15m for cluster-autoscaler and the descheduler, and otherwise 5m, or 1m
                      once the node is open.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                type: object
              gates:
                description: >-
                  PromQL queries that must all return nothing before voluntary work starts. Work
                  that is under way goes on when one closes. Needs --prometheus-url. At most 8.
                items:
                  properties:
                    name:
                      description: What the work that it holds calls it.
                      maxLength: 63
                      minLength: 1
                      type: string
                    query:
                      description: >-
                        An instant query. Any series that it returns holds work, whatever its value,
                        and so does an error.
                      maxLength: 2048
                      minLength: 1
                      type: string
                  required:
                  - name
                  - query
                  type: object
                maxItems: 8
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: each gate needs a name of its own
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              nodeSelector:
                description: "The nodes that the policy binds: its pool. By default every node."
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How it relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          nullable: true
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 50
                    nullable: true
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, with these values.
                    nullable: true
                    type: object
                type: object
              paused:
                description: >-
                  Start no voluntary drain on these nodes, and evict nothing more for those under
                  way. A deadline still has its way.
                nullable: true
                type: boolean
              priority:
                description: >-
                  Where policies overlap, all budgets bind, and each other setting comes from the
                  policy with the highest priority that has it, then from the first by name. By
                  default 0.
                format: int32
                nullable: true
                type: integer
              repair:
                description: When a node is drained for being unhealthy. Needs --node-health.
                nullable: true
                properties:
                  healthyDelay:
                    description: >-
                      How long a node must stay well before it is given back, once a rule's steps
                      have begun. By default 2m.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                  maxReboots:
                    description: >-
                      How often repair may reboot one node in 24 hours. After that, a Reboot step is
                      skipped. By default 2.
                    format: int32
                    nullable: true
                    type: integer
                    x-kubernetes-validations:
                    - message: maxReboots must be a count from 0
                      rule: self >= 0
                  maxUnhealthy:
                    description: "Repair halts while more of the pool than this is not Ready or matches a rule: a count, or a percentage rounded up. By default 20%."
                    nullable: true
                    pattern: ^[0-9]+%?$
                    x-kubernetes-int-or-string: true
                  rules:
                    description: >-
                      A node that matches any of these gets an Unhealthy record. The first rule that
                      is due wins.
                    items:
                      description: A Node condition that makes a node unhealthy, once it has lasted.
                      properties:
                        after:
                          description: How long it is borne, from the condition's last transition.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                            rule: >-
                              self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                        condition:
                          description: The type of a Node condition, such as Ready or KernelDeadlock.
                          maxLength: 316
                          minLength: 1
                          type: string
                        status:
                          description: The status that is unhealthy. In YAML, True and False need quotes.
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        steps:
                          description: >-
                            In place of then, what to try in turn after the drain, until the node recovers.
                            If all fail, it stays fenced. At most 8.
                          items:
                            description: One thing to try on a drained node.
                            properties:
                              action:
                                description: >-
                                  Reboot has the node's agent reboot it. Template hands it to a medik8s
                                  remediator. Replace and Remediate end its machine, and no step follows one that was
                                  accepted.
                                enum:
                                - Reboot
                                - Template
                                - Replace
                                - Remediate
                                type: string
                              template:
                                description: The remediation template, for the action Template.
                                nullable: true
                                properties:
                                  apiVersion:
                                    description: Its group and version, such as self-node-remediation.medik8s.io/v1alpha1.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  kind:
                                    description: Its kind, which ends in Template.
                                    maxLength: 63
                                    minLength: 1
                                    type: string
                                    x-kubernetes-validations:
                                    - message: name the template's own kind, which ends in Template
                                      rule: self.endsWith('Template') && self != 'Template'
                                  name:
                                    description: Its name.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  namespace:
                                    description: Its namespace, in which the remediation is created too.
                                    maxLength: 63
                                    minLength: 1
                                    type: string
                                required:
                                - apiVersion
                                - kind
                                - name
                                - namespace
                                type: object
                              timeout:
                                description: How long the node gets to recover before the next step. By default 10m.
                                maxLength: 32
                                nullable: true
                                type: string
                                x-kubernetes-validations:
                                - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                                  rule: >-
                                    self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                            required:
                            - action
                            type: object
                            x-kubernetes-validations:
                            - message: the action Template needs a template, and no other action takes one
                              rule: (self.action == 'Template') == has(self.template)
                          maxItems: 8
                          minItems: 1
                          nullable: true
                          type: array
                        then:
                          description: What follows the drain. By default what causes says for Unhealthy.
                          enum:
                          - KeepFenced
                          - GiveBack
                          - Replace
                          - Remediate
                          - null
                          nullable: true
                          type: string
                      required:
                      - after
                      - condition
                      - status
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a rule names the status that is unhealthy, and Ready=True would repair every
                          healthy node
                        rule: "!(self.condition.matches('(?i)^ *ready *$') && self.status == 'True')"
                      - message: >-
                          a node is given back when it recovers, so a repair rule's then is KeepFenced,
                          Replace or Remediate
                        rule: "!has(self.then) || self.then != 'GiveBack'"
                      - message: then and steps exclude each other; make it the last step
                        rule: "!has(self.then) || !has(self.steps)"
                    maxItems: 32
                    type: array
                  stormCooldown:
                    description: How long after a halt has ended repair still does nothing. By default 5m.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                  stormInterval:
                    description: >-
                      After that cool-down, the time between one node's repair and the next, until
                      none waits. 0s starts them all at once. By default 1m.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                      rule: >-
                        self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
                required:
                - rules
                type: object
              settleTimeout:
                description: >-
                  How long the pods or the machine that a disruption took may be missing before
                  voluntary work is halted. It waits for them either way. By default 5m.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                  rule: >-
                    self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
              windows:
                description: >-
                  When voluntary work may start. With none, always. Work that is under way goes
                  on when a window closes. At most 16.
                items:
                  properties:
                    days:
                      description: The days on which it opens, such as Sat or Mon-Fri. By default every day.
                      items:
                        maxLength: 64
                        type: string
                      maxItems: 7
                      minItems: 1
                      nullable: true
                      type: array
                    end:
                      description: When it closes. A time before start is on the next day. By default 24:00.
                      maxLength: 16
                      nullable: true
                      type: string
                    start:
                      description: When it opens, such as "22:00". By default 00:00.
                      maxLength: 16
                      nullable: true
                      type: string
                    timeZone:
                      description: The time zone, such as Europe/Berlin. By default UTC.
                      maxLength: 64
                      nullable: true
                      type: string
                  type: object
                maxItems: 16
                nullable: true
                type: array
            type: object
          status:
            description: The state of the policy's pool, as davit last counted it.
            nullable: true
            properties:
              budgets:
                description: Each budget, or each value of one that has per. The 200 fullest.
                items:
                  properties:
                    active:
                      description: Whether it is in force now.
                      type: boolean
                    allowed:
                      description: How many nodes it allows to be down.
                      format: int32
                      type: integer
                    down:
                      description: How many are.
                      format: int32
                      type: integer
                    index:
                      description: Its place in spec.budgets, from 0.
                      format: int32
                      type: integer
                    value:
                      description: The value of its per label.
                      nullable: true
                      type: string
                  required:
                  - active
                  - allowed
                  - down
                  - index
                  type: object
                nullable: true
                type: array
              conditions:
                description: >-
                  Valid, which is False if davit cannot use the policy. Voluntary work on its
                  nodes then waits. With repair rules, also RepairHalted.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: What is wrong, if anything.
                      type: string
                    reason:
                      description: The same, in a word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Valid or RepairHalted.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              down:
                description: How many of them are down, for any reason.
                format: int32
                nullable: true
                type: integer
              holders:
                description: >-
                  The nodes that are down, each of which holds a slot in the budgets that cover
                  it. The first 2,000.
                items:
                  description: A node that counts against a budget.
                  properties:
                    disruption:
                      description: The NodeDisruption, if it is davit that takes the node out.
                      nullable: true
                      type: string
                    node:
                      description: The node.
                      type: string
                    reason:
                      description: Why it counts as down.
                      enum:
                      - Disrupted
                      - NotReady
                      - Cordoned
                      - Deleting
                      - ClusterAutoscaler
                      - Karpenter
                      - Kured
                      - OtherTool
                      - Gone
                      type: string
                  required:
                  - node
                  - reason
                  type: object
                nullable: true
                type: array
              nextWindowAt:
                description: When the next window opens, while none is open.
                format: date-time
                nullable: true
                type: string
              nodes:
                description: The size of the pool, less the nodes that are still joining.
                format: int32
                nullable: true
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              queued:
                description: How many NodeDisruptions are queued for them.
                format: int32
                nullable: true
                type: integer
              storm:
                description: >-
                  How far repair has started again since it last halted. It goes once no node
                  waits for its turn.
                nullable: true
                properties:
                  endedAt:
                    description: When the halt ended. repair.stormCooldown counts from then.
                    format: date-time
                    type: string
                  lastTurnAt:
                    description: When the last of them got it. repair.stormInterval counts from then.
                    format: date-time
                    nullable: true
                    type: string
                  turns:
                    description: The unhealthy nodes that have had their turn, and may be repaired.
                    items:
                      type: string
                    type: array
                required:
                - endedAt
                - turns
                type: object
              windowOpen:
                description: Whether a window is open now. Only a policy that has windows says.
                nullable: true
                type: boolean
            type: object
        required:
        - spec
        title: DisruptionPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderollouts.davit.dev
spec:
  group: davit.dev
  names:
    categories:
    - davit
    kind: NodeRollout
    plural: noderollouts
    singular: noderollout
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Replaces the outdated instances of Auto Scaling groups, or works on nodes in
          place, for as long as it exists. Needs --rollouts.
        properties:
          spec:
            description: Which nodes are kept up to date, how, and how fast.
            properties:
              after:
                description: >-
                  From this time on, a node that was created before it is outdated. Set it to now
                  to replace every node. With inPlace, it asks for the work once on every node
                  that is there by then.
                format: date-time
                nullable: true
                type: string
              canary:
                description: "How many nodes go at a time until pods have run well on that many: a count, or a percentage rounded up. By default 1. With 0 the rollout starts at its limits, and still halts on harm."
                nullable: true
                pattern: ^[0-9]+%?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: canary must be a count or a whole percentage, from 0
                  rule: type(self) != int || self >= 0
              groups:
                description: >-
                  The names of the Auto Scaling groups. At most 20. Each is rolled by itself,
                  within the limits. Give either this or inPlace.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                maxItems: 20
                minItems: 1
                type: array
              inPlace:
                description: >-
                  What is done to each selected node that is due, in place of replacing its
                  machine.
                nullable: true
                properties:
                  blockingPodSelector:
                    description: >-
                      A node does not start while it has a pod that matches any of these selectors,
                      in kubectl's syntax. At most 16.
                    items:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  endTime:
                    description: Until when. A time before startTime is on the next day. By default 24:00.
                    maxLength: 16
                    nullable: true
                    type: string
                  job:
                    description: The Job, for that method.
                    nullable: true
                    properties:
                      cronJob:
                        description: >-
                          A suspended CronJob in davit's --job-namespace, whose jobTemplate is run. So
                          only those who may write CronJobs there decide what runs.
                        maxLength: 52
                        minLength: 1
                        type: string
                      reboot:
                        description: The node's agent reboots it once the Job has succeeded.
                        type: boolean
                    required:
                    - cronJob
                    type: object
                  method:
                    description: >-
                      With Reboot, the node's agent reboots it. With Job, davit runs a Job on it.
                      With External, another tool acts once the node's Drained condition is true, and a
                      new boot ID ends that.
                    enum:
                    - Reboot
                    - Job
                    - External
                    type: string
                  onSentinel:
                    description: >-
                      A node is also due when its agent sees the reboot sentinel. By default true,
                      unless the work is a Job with no reboot.
                    nullable: true
                    type: boolean
                  rebootDays:
                    description: >-
                      The days on which a node may start, such as Sat or Mon-Fri. By default every
                      day. A policy's windows bind too.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 7
                    type: array
                  startTime:
                    description: From when a node may start on those days, such as "22:00". By default 00:00.
                    maxLength: 16
                    nullable: true
                    type: string
                  timeZone:
                    description: The time zone, such as Europe/Berlin. By default UTC.
                    maxLength: 64
                    nullable: true
                    type: string
                required:
                - method
                type: object
              maxAge:
                description: A node that is older than this is outdated. At least 1h.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                  rule: >-
                    self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
              maxSurge:
                description: "How many machines a group may have above its size: a count, or a percentage rounded up. By default 1."
                nullable: true
                pattern: ^[0-9]+%?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: maxSurge must be a count or a whole percentage, from 0
                  rule: type(self) != int || self >= 0
              maxUnavailable:
                description: "How many of its size may be unavailable: a count, or a percentage rounded down. By default 0, or 1 with no surge. With inPlace it is how many nodes go at once: at least 1, and by default 10% rounded up."
                nullable: true
                pattern: ^[0-9]+%?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: maxUnavailable must be a count or a whole percentage, from 0
                  rule: type(self) != int || self >= 0
              nodeInterval:
                description: How long after one node is done the next may start. By default at once.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                  rule: >-
                    self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
              nodeSelector:
                description: The nodes that inPlace is for. An empty selector is for every node.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How it relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          nullable: true
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 50
                    nullable: true
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, with these values.
                    nullable: true
                    type: object
                type: object
              nodeTimeout:
                description: >-
                  How long a node gets to be Ready with its required conditions, and a Job to
                  finish. By default the policy's settleTimeout if it has one, and otherwise 15m.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                  rule: >-
                    self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
              paused:
                description: >-
                  Start nothing more. A drain that has begun is finished, and its machine
                  terminated or worked on.
                nullable: true
                type: boolean
              podTimeout:
                description: >-
                  How long a pod on an updated node gets to be Ready. By default the policy's
                  settleTimeout, which is 5m. One that is crashing gets at most 1m.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                  rule: >-
                    self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
              requiredConditions:
                description: >-
                  The conditions that an updated node must have besides Ready, such as GPUReady
                  or KernelDeadlock=False. At most 16.
                items:
                  maxLength: 330
                  minLength: 1
                  type: string
                maxItems: 16
                type: array
              soak:
                description: >-
                  How long pods must run well on the canary before the rollout widens. By default
                  15s.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: a length of time must be written as 90s, 30m, 1h30m or 2d
                  rule: >-
                    self.matches(r'(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$')
            type: object
            x-kubernetes-validations:
            - message: give either groups, to replace machines, or inPlace
              rule: has(self.groups) != has(self.inPlace)
            - message: "inPlace and nodeSelector go together; nodeSelector: {} selects every node"
              rule: has(self.inPlace) == has(self.nodeSelector)
            - message: inPlace cannot be added or removed; create another NodeRollout
              rule: has(self.inPlace) == has(oldSelf.inPlace)
            - message: maxSurge and maxAge are for groups, and mean nothing with inPlace
              rule: "!has(self.inPlace) || (!has(self.maxSurge) && !has(self.maxAge))"
            - message: the method Job and inPlace.job go together
              rule: "!has(self.inPlace) || (self.inPlace.method == 'Job') == has(self.inPlace.job)"
          status:
            description: How far the rollout has come, and what davit must undo.
            nullable: true
            properties:
              groups:
                default: []
                description: Each group that the rollout names, or has yet to put back as it was.
                items:
                  description: How far a rollout, or one group of it, has come.
                  properties:
                    brake:
                      description: The canary, and any halt.
                      nullable: true
                      properties:
                        accepted:
                          default: []
                          description: The nodes whose faults a person has accepted, with davit resume.
                          items:
                            type: string
                          type: array
                        doubted:
                          default: []
                          description: >-
                            The nodes on which pods have failed, with no halt yet or before davit resume. A
                            new revision suspects those where pods still fail.
                          items:
                            type: string
                          type: array
                        excused:
                          default: []
                          description: "The workloads whose failing pods prove nothing: they were failing before they moved, or a person has accepted them. At most 200."
                          items:
                            description: A workload that is not held against the updated nodes.
                            properties:
                              ready:
                                description: >-
                                  How many Ready pods it had. It counts again once it has more, and none that is
                                  not Ready. With none, a person has accepted it.
                                format: int32
                                nullable: true
                                type: integer
                              workload:
                                default: ""
                                description: Its kind, namespace and name.
                                type: string
                            type: object
                          type: array
                        halt:
                          description: Why the rollout has halted.
                          nullable: true
                          properties:
                            message:
                              default: ""
                              description: The first sign of harm, in a sentence.
                              type: string
                            nodes:
                              default: []
                              description: "The nodes that have failed: the first 50."
                              items:
                                description: A node that an update has left unwell.
                                properties:
                                  message:
                                    default: ""
                                    description: The same, in words that follow the node's name.
                                    type: string
                                  node:
                                    default: ""
                                    description: The node.
                                    type: string
                                  reason:
                                    default: NotReady
                                    description: What is wrong.
                                    enum:
                                    - NotReady
                                    - ConditionMissing
                                    - NotBack
                                    - WorkFailed
                                    type: string
                                  since:
                                    default: "1970-01-01T00:00:00Z"
                                    description: Since when.
                                    format: date-time
                                    type: string
                                type: object
                              type: array
                            notified:
                              default: false
                              description: The webhook has been told, or given up on.
                              type: boolean
                            pods:
                              default: []
                              description: "The pods that fail on updated nodes and not on old ones: the first 50."
                              items:
                                description: A pod that fails on an updated node.
                                properties:
                                  crashing:
                                    default: false
                                    description: One of its containers keeps crashing, as in CrashLoopBackOff.
                                    type: boolean
                                  node:
                                    default: ""
                                    description: The node that it is on.
                                    type: string
                                  pod:
                                    default: ""
                                    description: The pod, as namespace/name.
                                    type: string
                                  since:
                                    default: "1970-01-01T00:00:00Z"
                                    description: Since when it has not been Ready.
                                    format: date-time
                                    type: string
                                  workload:
                                    default: ""
                                    description: Its workload's kind, namespace and name.
                                    type: string
                                type: object
                              type: array
                            since:
                              default: "1970-01-01T00:00:00Z"
                              description: When it halted.
                              format: date-time
                              type: string
                          type: object
                        revision:
                          default: ""
                          description: >-
                            A digest of what the nodes are being brought to. Another one ends a halt, and
                            begins with a canary.
                          type: string
                        since:
                          default: "1970-01-01T00:00:00Z"
                          description: When this revision's rollout began.
                          format: date-time
                          type: string
                        soakingSince:
                          description: Since when pods have run well on the canary.
                          format: date-time
                          nullable: true
                          type: string
                        suspects:
                          default: []
                          description: >-
                            The nodes that repel new pods. They do until davit resume, or until they are
                            updated again.
                          items:
                            type: string
                          type: array
                        widened:
                          default: false
                          description: The canary has passed, so the rollout goes at its own limits.
                          type: boolean
                      type: object
                    call:
                      description: The one call that may be on its way to AWS.
                      nullable: true
                      properties:
                        at:
                          description: When it was noted.
                          format: date-time
                          type: string
                        from:
                          description: The desired capacity before the call.
                          format: int32
                          type: integer
                        instance:
                          description: >-
                            The instance to terminate. With neither this nor suspendsAZRebalance, the call
                            sets the desired capacity.
                          nullable: true
                          type: string
                        suspendsAZRebalance:
                          description: The call suspends AZRebalance if this is true, and resumes it if this is false.
                          nullable: true
                          type: boolean
                        to:
                          description: The desired capacity after it.
                          format: int32
                          type: integer
                      required:
                      - at
                      - from
                      - to
                      type: object
                    deferred:
                      description: >-
                        The instances whose drains were stuck, and were put off so that others could go
                        first.
                      items:
                        type: string
                      type: array
                    growth:
                      description: How many machines someone else has added to its size that are not available yet.
                      format: int32
                      type: integer
                    leaving:
                      default: []
                      description: The instances that are to be drained and terminated.
                      items:
                        properties:
                          disruption:
                            description: The name of its NodeDisruption.
                            type: string
                          instance:
                            description: Its id.
                            type: string
                        required:
                        - disruption
                        - instance
                        type: object
                      type: array
                    message:
                      default: ""
                      description: What is happening, or what it waits for.
                      type: string
                    name:
                      default: ""
                      description: The Auto Scaling group.
                      type: string
                    phase:
                      default: UpToDate
                      description: Blocked, Refused and Halted need a person.
                      enum:
                      - UpToDate
                      - Paused
                      - Rolling
                      - Blocked
                      - Refused
                      - Halted
                      type: string
                    raisedAt:
                      description: When davit raised the desired capacity, unless it has lowered it since.
                      format: date-time
                      nullable: true
                      type: string
                    replicas:
                      default: 0
                      description: How many machines there should be.
                      format: int32
                      type: integer
                    resizedAt:
                      description: When a call last took effect or, before any has, when the rollout began to wait.
                      format: date-time
                      nullable: true
                      type: string
                    serial:
                      default: 0
                      description: >-
                        Rises with every change to this entry. No look at the group from before that is
                        used.
                      format: int64
                      type: integer
                    surge:
                      default: 0
                      description: How much of its desired capacity davit has added, and will take away.
                      format: int32
                      type: integer
                    suspendedAZRebalance:
                      default: false
                      description: davit suspended AZRebalance, and will resume it.
                      type: boolean
                    takenBack:
                      description: >-
                        Capacity that davit asked for and someone else took back, as an autoscaler does
                        when a machine never joins.
                      properties:
                        at:
                          description: When it last happened.
                          format: date-time
                          nullable: true
                          type: string
                        belowSize:
                          default: 0
                          description: How far that has left the desired capacity below the group's size.
                          format: int32
                          type: integer
                        times:
                          default: 0
                          description: How often that has happened since davit last terminated a machine.
                          format: int32
                          type: integer
                      type: object
                    unbalanced:
                      default: []
                      description: >-
                        The instances that are replaced at the end, so that AZRebalance finds the zones
                        even.
                      items:
                        type: string
                      type: array
                    unconfirmedCalls:
                      description: >-
                        Calls that never showed. A replica that was frozen may still send one, and
                        davit then undoes it.
                      items:
                        properties:
                          at:
                            description: When it was noted.
                            format: date-time
                            type: string
                          from:
                            description: The desired capacity before the call.
                            format: int32
                            type: integer
                          instance:
                            description: >-
                              The instance to terminate. With neither this nor suspendsAZRebalance, the call
                              sets the desired capacity.
                            nullable: true
                            type: string
                          suspendsAZRebalance:
                            description: The call suspends AZRebalance if this is true, and resumes it if this is false.
                            nullable: true
                            type: boolean
                          to:
                            description: The desired capacity after it.
                            format: int32
                            type: integer
                        required:
                        - at
                        - from
                        - to
                        type: object
                      type: array
                    unreplaced:
                      description: How many machines davit has terminated whose replacements are not available yet.
                      format: int32
                      type: integer
                    updated:
                      default: 0
                      description: How many are up to date and available.
                      format: int32
                      type: integer
                  type: object
                type: array
              inPlace:
                description: How far the work in place has come.
                nullable: true
                properties:
                  after:
                    description: The spec.after that is being answered, or last was.
                    format: date-time
                    nullable: true
                    type: string
                  answered:
                    default: false
                    description: Every node has answered it.
                    type: boolean
                  askedAt:
                    description: When that began. A node that has joined since is not due for it.
                    format: date-time
                    nullable: true
                    type: string
                  brake:
                    description: The canary, and any halt.
                    nullable: true
                    properties:
                      accepted:
                        default: []
                        description: The nodes whose faults a person has accepted, with davit resume.
                        items:
                          type: string
                        type: array
                      doubted:
                        default: []
                        description: >-
                          The nodes on which pods have failed, with no halt yet or before davit resume. A
                          new revision suspects those where pods still fail.
                        items:
                          type: string
                        type: array
                      excused:
                        default: []
                        description: "The workloads whose failing pods prove nothing: they were failing before they moved, or a person has accepted them. At most 200."
                        items:
                          description: A workload that is not held against the updated nodes.
                          properties:
                            ready:
                              description: >-
                                How many Ready pods it had. It counts again once it has more, and none that is
                                not Ready. With none, a person has accepted it.
                              format: int32
                              nullable: true
                              type: integer
                            workload:
                              default: ""
                              description: Its kind, namespace and name.
                              type: string
                          type: object
                        type: array
                      halt:
                        description: Why the rollout has halted.
                        nullable: true
                        properties:
                          message:
                            default: ""
                            description: The first sign of harm, in a sentence.
                            type: string
                          nodes:
                            default: []
                            description: "The nodes that have failed: the first 50."
                            items:
                              description: A node that an update has left unwell.
                              properties:
                                message:
                                  default: ""
                                  description: The same, in words that follow the node's name.
                                  type: string
                                node:
                                  default: ""
                                  description: The node.
                                  type: string
                                reason:
                                  default: NotReady
                                  description: What is wrong.
                                  enum:
                                  - NotReady
                                  - ConditionMissing
                                  - NotBack
                                  - WorkFailed
                                  type: string
                                since:
                                  default: "1970-01-01T00:00:00Z"
                                  description: Since when.
                                  format: date-time
                                  type: string
                              type: object
                            type: array
                          notified:
                            default: false
                            description: The webhook has been told, or given up on.
                            type: boolean
                          pods:
                            default: []
                            description: "The pods that fail on updated nodes and not on old ones: the first 50."
                            items:
                              description: A pod that fails on an updated node.
                              properties:
                                crashing:
                                  default: false
                                  description: One of its containers keeps crashing, as in CrashLoopBackOff.
                                  type: boolean
                                node:
                                  default: ""
                                  description: The node that it is on.
                                  type: string
                                pod:
                                  default: ""
                                  description: The pod, as namespace/name.
                                  type: string
                                since:
                                  default: "1970-01-01T00:00:00Z"
                                  description: Since when it has not been Ready.
                                  format: date-time
                                  type: string
                                workload:
                                  default: ""
                                  description: Its workload's kind, namespace and name.
                                  type: string
                              type: object
                            type: array
                          since:
                            default: "1970-01-01T00:00:00Z"
                            description: When it halted.
                            format: date-time
                            type: string
                        type: object
                      revision:
                        default: ""
                        description: >-
                          A digest of what the nodes are being brought to. Another one ends a halt, and
                          begins with a canary.
                        type: string
                      since:
                        default: "1970-01-01T00:00:00Z"
                        description: When this revision's rollout began.
                        format: date-time
                        type: string
                      soakingSince:
                        description: Since when pods have run well on the canary.
                        format: date-time
                        nullable: true
                        type: string
                      suspects:
                        default: []
                        description: >-
                          The nodes that repel new pods. They do until davit resume, or until they are
                          updated again.
                        items:
                          type: string
                        type: array
                      widened:
                        default: false
                        description: The canary has passed, so the rollout goes at its own limits.
                        type: boolean
                    type: object
                  deferred:
                    default: []
                    description: The nodes that could not go, and have lately been put off so that others could.
                    items:
                      description: A node that has been put off.
                      properties:
                        at:
                          default: "1970-01-01T00:00:00Z"
                          description: When it was put off.
                          format: date-time
                          type: string
                        node:
                          default: ""
                          description: The Node's name.
                          type: string
                      type: object
                    type: array
                  nodes:
                    default: []
                    description: The nodes that are being drained, worked on or waited for.
                    items:
                      description: A node that the rollout has in hand.
                      properties:
                        accepted:
                          default: false
                          description: >-
                            A person has let the rollout go on without it. It keeps its slot in the budgets
                            until it is back.
                          type: boolean
                        after:
                          description: The spec.after that was in force then.
                          format: date-time
                          nullable: true
                          type: string
                        attempt:
                          default: 0
                          description: How often its work has been ordered again, after a halt.
                          format: int32
                          type: integer
                        bootID:
                          default: ""
                          description: Its boot ID when it was chosen.
                          type: string
                        disruption:
                          default: ""
                          description: The name of its NodeDisruption.
                          type: string
                        failed:
                          default: false
                          description: Its failure is part of the rollout's halt.
                          type: boolean
                        node:
                          default: ""
                          description: The Node's name.
                          type: string
                        sentinel:
                          default: false
                          description: Its sentinel had asked for a reboot.
                          type: boolean
                        uid:
                          default: ""
                          description: Its UID.
                          type: string
                      type: object
                    type: array
                type: object
              message:
                default: ""
                description: What is happening, or what it waits for.
                type: string
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                default: UpToDate
                description: Blocked, Refused and Halted need a person.
                enum:
                - UpToDate
                - Paused
                - Rolling
                - Blocked
                - Refused
                - Halted
                type: string
              replicas:
                default: 0
                description: How many machines there should be.
                format: int32
                type: integer
              updated:
                default: 0
                description: How many are up to date and available.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: NodeRollout
        type: object
    served: true
    storage: true
    subresources:
      status: {}
