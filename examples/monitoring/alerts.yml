groups:
  - name: formwork
    rules:
      - alert: ClusterUnhealthy
        expr: formwork_cluster_causes * on (cluster) group_left (name) formwork_cluster_info > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} is unhealthy. `formwork diagnose --cluster {{ $labels.name }}` says why."
      - alert: VipWithoutOneHolder
        expr: formwork_vip_holders != 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} VIP {{ $labels.address }} has {{ $value }} holders."
      - alert: SnapshotOverdue
        expr: formwork_snapshot_age_seconds > 2 * formwork_snapshot_interval_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No snapshot has left the nodes for {{ $value | humanizeDuration }}."
      - alert: CertificateEndsSoon
        expr: formwork_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.host }} ends within 30 days, and should have been renewed."
      - alert: OperationWaitsLong
        expr: formwork_operation_wait_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "Operation {{ $labels.operation }} ({{ $labels.kind }}) makes no progress."
      - alert: TargetDown
        expr: up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} cannot be scraped."

  - name: services
    rules:
      - alert: EtcdWithoutLeader
        expr: etcd_server_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "etcd on {{ $labels.instance }} has no leader."
      - alert: EtcdDiskSlow
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd's disk on {{ $labels.instance }} takes {{ $value | humanizeDuration }} to sync."
      - alert: EtcdNearlyFull
        expr: etcd_mvcc_db_total_size_in_use_in_bytes / etcd_server_quota_backend_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd's data on {{ $labels.instance }} takes {{ $value | humanizePercentage }} of its quota."
      - alert: DnsFailing
        expr: >
          sum by (instance) (rate(coredns_dns_responses_total{rcode="SERVFAIL"}[5m]))
          / sum by (instance) (rate(coredns_dns_responses_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "CoreDNS on {{ $labels.instance }} fails {{ $value | humanizePercentage }} of its lookups."
      - alert: ServiceRulesStale
        expr: >
          kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds
          - kubeproxy_sync_proxy_rules_last_timestamp_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "kube-proxy on {{ $labels.instance }} does not keep up with the Services."
