# formwork apply -f aicli_parameters.yml --name edge
openshift_version: 4.20
base_dns_domain: example.com
sno: true
minimal: true
pull_secret: ../openshift/pull-secret.json
proxy: proxy.example.com:3128
noproxy: example.com,192.0.2.0/24
machine_networks: [192.0.2.0/24]
olm_operators: [lvm]
static_network_config:
  - interfaces:
      - name: eno1
        type: ethernet
        state: up
        mac-address: 02:00:00:00:00:01
        ipv4:
          enabled: true
          address:
            - {ip: 192.0.2.11, prefix-length: 24}
hosts:
  - name: edge-1
    mac: 02:00:00:00:00:01
    disk: sda
    labels: [site=lyon]
