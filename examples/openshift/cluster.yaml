# A compact OpenShift cluster. Replace pull-secret.json with yours.
x-node: &node
  role: control-plane
  disk: {min_size_gb: 400, rotational: false}

cluster:
  name: ocp
  version: 4.20
  domain: example.com
  vips: {api: 192.0.2.100, ingress: 192.0.2.101}
  machine_networks: [192.0.2.0/24]
  pull_secret: {file: pull-secret.json}
  additional_ntp_sources: [ntp.example.com]
  operators: [lso]
  install_config:
    capabilities: {baselineCapabilitySet: v4.18}

image:
  type: minimal-iso
  kernel_arguments: [console=ttyS0]

hosts:
  - {<<: *node, mac: "02:00:00:00:00:01", name: master-1}
  - {<<: *node, mac: "02:00:00:00:00:02", name: master-2}
  - {<<: *node, mac: "02:00:00:00:00:03", name: master-3, disk: /dev/sda}
