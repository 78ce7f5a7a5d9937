apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  type: NodePort
  ipFamilyPolicy: PreferDualStack
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: localhost/busybox:test
          imagePullPolicy: Never
          args:
            - sh
            - -ec
            - /bin/busybox --install -s /bin; mkdir -p /www; hostname > /www/index.html; exec httpd -f -p 8080 -h /www
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
