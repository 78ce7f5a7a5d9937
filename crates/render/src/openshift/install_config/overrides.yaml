# The fields that install-config overrides may set, each with an example of its type.
apiVersion: ""
baseDomain: ""
metadata: {name: ""}
proxy: {httpProxy: "", httpsProxy: "", noProxy: ""}
networking:
  networkType: ""
  clusterNetwork: [{cidr: "", hostPrefix: 0}]
  machineNetwork: [{cidr: ""}]
  serviceNetwork: [""]
  ovnKubernetesConfig: {ipv4: {internalJoinSubnet: ""}}
controlPlane:
  name: ""
  replicas: 0
  hyperthreading: ""
  fencing:
    credentials: [{hostname: "", macAddress: "", address: "", username: "", password: "", certificateVerification: ""}]
arbiter: {name: "", replicas: 0, hyperthreading: ""}
compute: [{name: "", replicas: 0, hyperthreading: ""}]
bootstrapInPlace: {installationDisk: ""}
fips: false
cpuPartitioningMode: ""
pullSecret: ""
sshKey: ""
additionalTrustBundle: ""
additionalTrustBundlePolicy: ""
imageContentSources: [{source: "", mirrors: [""]}]
imageDigestSources: [{source: "", mirrors: [""]}]
capabilities: {baselineCapabilitySet: "", additionalEnabledCapabilities: [""]}
featureSet: ""
featureGates: [""]
osImageStream: ""
platform:
  none: {}
  external: {platformName: "", cloudControllerManager: ""}
  baremetal:
    <<: &vips {apiVIP: "", apiVIPs: [""], ingressVIP: "", ingressVIPs: [""]}
    loadBalancer: {type: ""}
    additionalNTPServers: [""]
    clusterOSImage: ""
    clusterProvisioningIP: ""
    provisioningNetwork: ""
    provisioningNetworkInterface: ""
    provisioningNetworkCIDR: ""
    provisioningDHCPRange: ""
    hosts:
      - name: ""
        role: ""
        bootMACAddress: ""
        bootMode: ""
        hardwareProfile: ""
        bmc: {address: "", username: "", password: "", disableCertificateVerification: false}
  vsphere:
    <<: *vips
    loadBalancer: {type: ""}
    vCenter: ""
    username: ""
    password: ""
    datacenter: ""
    defaultDatastore: ""
    folder: ""
    network: ""
    cluster: ""
    vcenters: [{server: "", port: 0, user: "", password: "", datacenters: [""]}]
    failureDomains:
      - name: ""
        region: ""
        zone: ""
        server: ""
        topology: {computeCluster: "", datacenter: "", datastore: "", folder: "", networks: [""], resourcePool: ""}
  nutanix:
    <<: *vips
    prismCentral: {endpoint: {address: "", port: 0}, username: "", password: ""}
    prismElements: [{endpoint: {address: "", port: 0}, uuid: "", name: ""}]
    subnetUUIDs: [""]
