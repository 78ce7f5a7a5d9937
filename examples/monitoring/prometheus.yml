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

  # Every node's agent serves these three at port 1021. The list of nodes comes from the cluster's API.
  - job_name: etcd
    metrics_path: /metrics/etcd
    scheme: https
    authorization: &token {credentials_file: cluster.token}
    tls_config: &trust {ca_file: cluster-ca.pem}
    kubernetes_sd_configs: &nodes
      - role: node
        api_server: https://192.0.2.241:6443
        authorization: *token
        tls_config: *trust
    relabel_configs:
      - source_labels: [__meta_kubernetes_node_labelpresent_node_role_kubernetes_io_control_plane]
        regex: "true"
        action: keep
      - &agent
        source_labels: [__address__]
        regex: (.+):\d+
        replacement: $1:1021
        target_label: __address__

  - job_name: coredns
    metrics_path: /metrics/coredns
    scheme: https
    authorization: *token
    tls_config: *trust
    kubernetes_sd_configs: *nodes
    relabel_configs: [*agent]

  - job_name: kube-proxy
    metrics_path: /metrics/kube-proxy
    scheme: https
    authorization: *token
    tls_config: *trust
    kubernetes_sd_configs: *nodes
    relabel_configs: [*agent]
