apiVersion: v2
name: davit
description: One Kubernetes controller for everything that takes pods off their nodes
type: application
version: 0.1.0
appVersion: 0.1.0
# The first release that accepts a CRD with selectableFields. The suffix admits versions such as 1.30.0-eks-1.
kubeVersion: ">=1.30.0-0"
keywords: [drain, spot, node, disruption]
annotations:
  artifacthub.io/license: Apache-2.0
