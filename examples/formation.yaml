# Separate networks for management, storage and pods. Hosts that list no links are given the same as the first that does.
cluster:
  name: rack
  domain: example.com

formation:
  networks:
    mgmt: {cidr: 192.0.2.0/24, gateway: 192.0.2.1}
    storage: {cidr: 198.51.100.0/24, vlan: 20, mtu: 9000}
    overlay: {cidr: 203.0.113.0/24, mtu: 1600}
  vips: {api: 192.0.2.241, ingress: 192.0.2.242, dns: 192.0.2.244}

hosts:
  - mac: "02:00:00:00:00:01"
    links:
      - {interface: eth0, purposes: [mgmt]}
      - {bond: {ports: [eth1, eth2], mode: 802.3ad}, purposes: [storage, overlay]}
  - mac: "02:00:00:00:00:02"
  - mac: "02:00:00:00:00:03"
