apiVersion: v1
items:
- apiVersion: config.openshift.io/v1
  kind: ClusterOperator
  metadata:
    name: console
  status:
    conditions:
    - lastTransitionTime: "2025-03-04T10:00:00Z"
      message: |-
        DeploymentAvailable: 0 replicas available for console deployment
        RouteHealthAvailable: failed to GET route: Get "https://console.apps.shop.example.org": dial tcp: lookup console.apps.shop.example.org on 172.30.0.10:53: no such host
      reason: RouteHealth
      status: "False"
      type: Available
- apiVersion: config.openshift.io/v1
  kind: ClusterOperator
  metadata:
    name: etcd
  status:
    conditions:
    - lastTransitionTime: "2025-03-04T10:00:00Z"
      reason: AsExpected
      status: "True"
      type: Available
- apiVersion: config.openshift.io/v1
  kind: ClusterOperator
  metadata:
    name: ingress
  status:
    conditions:
    - lastTransitionTime: "2025-03-04T10:00:00Z"
      reason: IngressAvailable
      status: "True"
      type: Available
    - lastTransitionTime: "2025-03-04T10:00:00Z"
      message: |-
        Canary route checks for the default ingress controller are failing
        Last error: EOF
      reason: IngressDegraded
      status: "True"
      type: Degraded
kind: List
metadata:
  resourceVersion: ""
