# Scrapes a Formwork server, and the etcd, CoreDNS and kube-proxy of one of its clusters. docs/monitoring.md says how to
# make the four files that it names.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: formwork
    scheme: https
    authorization: {credentials_file: formwork.token}
    tls_config: {ca_file: formwork-ca.pem}
    static_configs:
      - targets: ["192.0.2.1:8090"]

  # Every node's agent serves these at port 1021. Only control-plane nodes have etcd.
  - job_name: etcd
    metrics_path: /metrics/etcd
    scheme: https
    authorization: &token {credentials_file: cluster.token}
    tls_config: &trust {ca_file: cluster-ca.pem}
    static_configs:
      - &control_planes
        targets: ["192.0.2.11:1021", "192.0.2.12:1021", "192.0.2.13:1021"]

  - job_name: coredns
    metrics_path: /metrics/coredns
    scheme: https
    authorization: *token
    tls_config: *trust
    static_configs: &nodes
      - *control_planes
      - targets: ["192.0.2.14:1021"]

  - job_name: kube-proxy
    metrics_path: /metrics/kube-proxy
    scheme: https
    authorization: *token
    tls_config: *trust
    static_configs: *nodes
