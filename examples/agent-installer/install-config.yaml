# formwork apply -f install-config.yaml -f agent-config.yaml --version 4.20
apiVersion: v1
baseDomain: example.com
metadata:
  name: site
controlPlane:
  name: master
  architecture: amd64
  replicas: 3
compute:
  - name: worker
    hyperthreading: Disabled
    replicas: 2
networking:
  networkType: OVNKubernetes
  clusterNetwork:
    - cidr: 10.132.0.0/14
      hostPrefix: 24
  serviceNetwork:
    - 172.31.0.0/16
  machineNetwork:
    - cidr: 192.0.2.0/24
platform:
  baremetal:
    apiVIPs: [192.0.2.100]
    ingressVIPs: [192.0.2.101]
capabilities:
  baselineCapabilitySet: v4.18
pullSecret: '{"auths": {"quay.io": {"auth": "dXNlcjpwYXNzd29yZA=="}}}'
