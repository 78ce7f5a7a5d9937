# One machine, with the server's newest Kubernetes release.
cluster:
  name: edge
  domain: example.com
  control_planes: 1
