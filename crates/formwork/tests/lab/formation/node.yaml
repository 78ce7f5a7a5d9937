cluster:
  name: lab
  planned_size: 3
  domain: formwork.test
  vips: {api: 192.0.2.241, ingress: 192.0.2.242, console: 192.0.2.243, dns: 192.0.2.244,
         registry: 192.0.2.245, provider_gw: 192.0.2.246}
  networks:
    mgmt:    {cidr: 192.0.2.0/24, gateway: 192.0.2.1}
    storage: {cidr: 198.51.100.0/24, mtu: 4000}
    overlay: {cidr: 203.0.113.0/24, mtu: 1600}
provider: {topology: routed-host}
network:  {floating_ranges: [198.18.0.0/24], transit_cidr: 100.64.0.0/24}
links:
  - {interface: eth0, purposes: [mgmt]}
  - {interface: eth1, purposes: [storage]}
  - {interface: eth2, purposes: [overlay]}
mgmt: {address: 192.0.2.11}
