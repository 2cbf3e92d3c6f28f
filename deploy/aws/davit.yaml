AWSTemplateFormatVersion: "2010-09-09"
Description: The queue, EventBridge rules and IAM policy for one installation of davit. Make one stack per cluster.

Parameters:
  ScheduledMaintenance:
    Description: Send AWS Health's scheduled changes to EC2 instances, such as retirements and reboots.
    Type: String
    AllowedValues: ["true", "false"]
    Default: "true"
  LifecycleHookGroupPrefix:
    Description: >-
      Send the lifecycle hooks of the Auto Scaling groups whose names begin with this, and let davit complete them.
      It must match this cluster's groups only. Empty leaves hooks alone.
    Type: String
    AllowedPattern: "[^*?:]*"
    ConstraintDescription: must be the start of a group's name, with no wildcard
    Default: ""
  ReplaceGroupPrefix:
    Description: >-
      Let davit terminate drained instances of the Auto Scaling groups whose names begin with this, for a
      DisruptionPolicy that says Replace. It must match this cluster's groups only. Empty allows none.
    Type: String
    AllowedPattern: "[^*?:]*"
    ConstraintDescription: must be the start of a group's name, with no wildcard
    Default: ""
  RolloutGroupPrefix:
    Description: >-
      Let davit resize, and terminate instances of, the Auto Scaling groups whose names begin with this, for a
      NodeRollout. It must match this cluster's groups only. Empty allows none.
    Type: String
    AllowedPattern: "[^*?:]*"
    ConstraintDescription: must be the start of a group's name, with no wildcard
    Default: ""
  DescribeInstances:
    Description: Let davit read the scheduled events of EC2 instances. No notice needs this.
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
  DryRun:
    Description: For davit run --dry-run. The policy can then delete no message and complete no hook.
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
  RetentionSeconds:
    Description: How long a notice outlasts an outage of davit. A dry run's queue always keeps them for 300 s.
    Type: Number
    MinValue: 300
    MaxValue: 1209600
    Default: 3600
  PodIdentityCluster:
    Description: An EKS cluster's name, to create a role and its Pod Identity association. Empty creates neither.
    Type: String
    Default: ""
  Namespace:
    Description: davit's namespace, for Pod Identity.
    Type: String
    Default: davit
  ServiceAccount:
    Description: davit's service account, for Pod Identity.
    Type: String
    Default: davit

Conditions:
  SendsMaintenance: !Equals [!Ref ScheduledMaintenance, "true"]
  SendsHooks: !Not [!Equals [!Ref LifecycleHookGroupPrefix, ""]]
  Describes: !Equals [!Ref DescribeInstances, "true"]
  Writes: !Equals [!Ref DryRun, "false"]
  CompletesHooks: !And [!Condition SendsHooks, !Condition Writes]
  Replaces: !And [!Not [!Equals [!Ref ReplaceGroupPrefix, ""]], !Condition Writes]
  ReadsGroups: !Not [!Equals [!Ref RolloutGroupPrefix, ""]]
  Rolls: !And [!Condition ReadsGroups, !Condition Writes]
  UsesPodIdentity: !Not [!Equals [!Ref PodIdentityCluster, ""]]

Resources:
  # No dead-letter queue: davit lets a notice come round many times while its node may be joining.
  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      MessageRetentionPeriod: !If [Writes, !Ref RetentionSeconds, 300]
      SqsManagedSseEnabled: true

  # A message can drain a node, so only this stack's rules are let in.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
        - Sid: Rules
          Effect: Allow
          Principal: {Service: events.amazonaws.com}
          Action: "sqs:SendMessage"
          Resource: !GetAtt Queue.Arn
          Condition:
            ArnEquals:
              aws:SourceArn:
              - !GetAtt InterruptionRule.Arn
              - !GetAtt StateChangeRule.Arn
              - !If [SendsMaintenance, !GetAtt MaintenanceRule.Arn, !Ref "AWS::NoValue"]
              - !If [SendsHooks, !GetAtt LifecycleHookRule.Arn, !Ref "AWS::NoValue"]
        # An Allow here does not keep out a role of the same account that has sqs:SendMessage of its own.
        - Sid: OnlyRules
          Effect: Deny
          Principal: "*"
          Action: "sqs:SendMessage"
          Resource: !GetAtt Queue.Arn
          Condition:
            ArnNotEquals:
              aws:SourceArn:
              - !GetAtt InterruptionRule.Arn
              - !GetAtt StateChangeRule.Arn
              - !If [SendsMaintenance, !GetAtt MaintenanceRule.Arn, !Ref "AWS::NoValue"]
              - !If [SendsHooks, !GetAtt LifecycleHookRule.Arn, !Ref "AWS::NoValue"]
        - Sid: OnlyTLS
          Effect: Deny
          Principal: "*"
          Action: "sqs:*"
          Resource: !GetAtt Queue.Arn
          Condition:
            Bool: {"aws:SecureTransport": "false"}

  InterruptionRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Spot and capacity reservation interruptions, and rebalance recommendations, for davit
      EventPattern:
        source: [aws.ec2]
        detail-type:
        - EC2 Spot Instance Interruption Warning
        - EC2 Capacity Reservation Instance Interruption Warning
        - EC2 Instance Rebalance Recommendation
      Targets: [{Id: davit, Arn: !GetAtt Queue.Arn}]

  StateChangeRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Instances that stop or terminate, for davit
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets: [{Id: davit, Arn: !GetAtt Queue.Arn}]

  MaintenanceRule:
    Type: AWS::Events::Rule
    Condition: SendsMaintenance
    Properties:
      Description: Scheduled changes to EC2 instances, for davit
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets: [{Id: davit, Arn: !GetAtt Queue.Arn}]

  LifecycleHookRule:
    Type: AWS::Events::Rule
    Condition: SendsHooks
    Properties:
      Description: Auto Scaling lifecycle hooks, for davit
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-terminate Lifecycle Action, EC2 Instance-launch Lifecycle Action]
        detail:
          AutoScalingGroupName: [{prefix: !Ref LifecycleHookGroupPrefix}]
      Targets: [{Id: davit, Arn: !GetAtt Queue.Arn}]

  Policy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What davit needs of AWS
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
        - Effect: Allow
          Action: ["sqs:ReceiveMessage", "sqs:GetQueueAttributes", !If [Writes, "sqs:DeleteMessage", !Ref "AWS::NoValue"]]
          Resource: !GetAtt Queue.Arn
        - !If
          - CompletesHooks
          - Effect: Allow
            Action: ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"]
            Resource: !Sub "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${LifecycleHookGroupPrefix}*"
          - !Ref "AWS::NoValue"
        - !If
          - Replaces
          - Effect: Allow
            Action: "autoscaling:TerminateInstanceInAutoScalingGroup"
            Resource: !Sub "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${ReplaceGroupPrefix}*"
          - !Ref "AWS::NoValue"
        - !If
          - Rolls
          - Effect: Allow
            Action:
            - "autoscaling:SetDesiredCapacity"
            - "autoscaling:TerminateInstanceInAutoScalingGroup"
            - "autoscaling:SuspendProcesses"
            - "autoscaling:ResumeProcesses"
            Resource: !Sub "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${RolloutGroupPrefix}*"
          - !Ref "AWS::NoValue"
        # Describe calls cannot be limited to resources. These two tell whether a lost machine is still to be replaced.
        - {Effect: Allow, Action: ["autoscaling:DescribeAutoScalingGroups", "ec2:DescribeInstances"], Resource: "*"}
        - !If
          - ReadsGroups
          - Effect: Allow
            Action:
            - "autoscaling:DescribeInstanceRefreshes"
            - "autoscaling:DescribeScalingActivities"
            - "ec2:DescribeLaunchTemplates"
            - "ec2:DescribeLaunchTemplateVersions"
            Resource: "*"
          - !Ref "AWS::NoValue"
        # For a template whose image is one of AWS's public parameters.
        - !If
          - ReadsGroups
          - Effect: Allow
            Action: "ssm:GetParameters"
            Resource: !Sub "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*"
          - !Ref "AWS::NoValue"
        - !If
          - SendsHooks
          - {Effect: Allow, Action: "autoscaling:DescribeLifecycleHooks", Resource: "*"}
          - !Ref "AWS::NoValue"
        - !If
          - Describes
          - {Effect: Allow, Action: "ec2:DescribeInstanceStatus", Resource: "*"}
          - !Ref "AWS::NoValue"

  Role:
    Type: AWS::IAM::Role
    Condition: UsesPodIdentity
    Properties:
      ManagedPolicyArns: [!Ref Policy]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
        - Effect: Allow
          Principal: {Service: pods.eks.amazonaws.com}
          Action: ["sts:AssumeRole", "sts:TagSession"]
          Condition:
            StringEquals:
              aws:RequestTag/eks-cluster-name: !Ref PodIdentityCluster
              aws:RequestTag/kubernetes-namespace: !Ref Namespace
              aws:RequestTag/kubernetes-service-account: !Ref ServiceAccount

  PodIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Condition: UsesPodIdentity
    Properties:
      ClusterName: !Ref PodIdentityCluster
      Namespace: !Ref Namespace
      ServiceAccount: !Ref ServiceAccount
      RoleArn: !GetAtt Role.Arn

Outputs:
  QueueURL:
    Description: The chart's queueURL
    Value: !Ref Queue
  PolicyARN:
    Description: Attach this to davit's role, unless PodIdentityCluster made one
    Value: !Ref Policy
