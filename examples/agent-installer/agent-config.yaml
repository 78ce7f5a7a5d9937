apiVersion: v1beta1
kind: AgentConfig
metadata:
  name: site
rendezvousIP: 192.0.2.11
additionalNTPSources: [ntp.example.com]
hosts:
  - hostname: master-1
    role: master
    rootDeviceHints:
      deviceName: /dev/sda
    interfaces:
      - name: eno1
        macAddress: 02:00:00:00:00:01
    networkConfig:
      interfaces:
        - name: eno1
          type: ethernet
          state: up
          ipv4:
            enabled: true
            dhcp: false
            address:
              - ip: 192.0.2.11
                prefix-length: 24
  - hostname: master-2
    role: master
    interfaces:
      - name: eno1
        macAddress: 02:00:00:00:00:02
