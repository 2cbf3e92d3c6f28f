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
                type: string
              deadline:
                description: "When the machine goes, such as 2027-01-01T12:00:00Z. It is hard: grace is cut to fit, and PodDisruptionBudgets give way in time."
                format: date-time
                nullable: true
                type: string
              force:
                description: A Manual record may have a deadline only when this is true.
                type: boolean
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
              revisedAt:
                description: >-
                  The time of the newest notice that has moved the deadline, so that an older one
                  cannot move it back. Sources set it.
                format: date-time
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
            - message: deadline must be before the year 9000; leave it out to have none
              rule: "!has(self.deadline) || self.deadline < timestamp('9000-01-01T00:00:00Z')"
            - message: windowEnd must be before the year 9000; leave it out to have none
              rule: "!has(self.windowEnd) || self.windowEnd < timestamp('9000-01-01T00:00:00Z')"
          status:
            description: What davit has done about the disruption.
            nullable: true
            properties:
              blockers:
                description: "The pods that hold the drain up: the first 250."
                items:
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
                  When that deadline became known. PodDisruptionBudgets keep the first half of
                  the time from here to the deadline.
                format: date-time
                nullable: true
                type: string
              drainedAt:
                description: When the last pod was gone.
                format: date-time
                nullable: true
                type: string
              endedAt:
                description: When the record became Finished or Cancelled.
                format: date-time
                nullable: true
                type: string
              fencedAt:
                description: When the node was fenced.
                format: date-time
                nullable: true
                type: string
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
              releasedAt:
                description: When the lifecycle hook was completed, or found to be over.
                format: date-time
                nullable: true
                type: string
              toleratingPods:
                description: >-
                  Pods, as namespace/name, that tolerate the fence and were bound after it. They
                  are neither evicted nor waited for. The first 250.
                items:
                  type: string
                nullable: true
                type: array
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
