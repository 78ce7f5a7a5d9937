# Two pods on node-4 that a drain must not move: one under a budget that allows no eviction, one with a local volume.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: keep-web}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: web}}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: node-4
  containers: [{name: main, image: "localhost/busybox:test", imagePullPolicy: Never, args: [sleep, "9999"]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: db-data}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: /srv/db, type: DirectoryOrCreate}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-4]}]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: db}
spec:
  storageClassName: ""
  volumeName: db-data
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  volumes: [{name: data, persistentVolumeClaim: {claimName: db}}]
  containers:
    - name: main
      image: localhost/busybox:test
      imagePullPolicy: Never
      args: [sleep, "9999"]
      volumeMounts: [{name: data, mountPath: /data}]
---
# The same again, for a claim that is deleted while the drain waits.
apiVersion: v1
kind: PersistentVolume
metadata: {name: cache-data}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: /srv/cache, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cache, namespace: kube-public}
spec:
  storageClassName: ""
  volumeName: cache-data
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: cache, namespace: kube-public}
spec:
  nodeName: node-4
  terminationGracePeriodSeconds: 1
  volumes: [{name: data, persistentVolumeClaim: {claimName: cache}}]
  containers: [{name: main, image: "localhost/busybox:test", imagePullPolicy: Never, args: [sleep, "9999"]}]
