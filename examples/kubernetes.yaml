# Three control-plane nodes and a worker. `formwork apply -f kubernetes.yaml --wait` installs them once all have come.
cluster:
  name: prod
  version: "1.34"
  domain: example.com
  control_planes: 3
  vips:
    api: 10.0.0.100
    ingress: 10.0.0.101

hosts:
  - {mac: "52:54:00:00:00:01", name: cp-1, role: control-plane}
  - {mac: "52:54:00:00:00:02", name: cp-2, role: control-plane}
  - {mac: "52:54:00:00:00:03", name: cp-3, role: control-plane}
  - serial: CZ2D1Y0042
    name: worker-1
    role: worker
    labels:
      topology.kubernetes.io/zone: rack-b

manifests:
  - name: apps.yaml
    content:
      apiVersion: v1
      kind: Namespace
      metadata: {name: apps}
