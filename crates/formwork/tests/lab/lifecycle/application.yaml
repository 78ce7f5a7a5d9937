apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: web}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      # It serves until every node has stopped sending it requests.
      terminationGracePeriodSeconds: 4
      containers:
        - name: web
          image: localhost/busybox:test
          imagePullPolicy: Never
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          args:
            - sh
            - -ec
            - /bin/busybox --install -s /bin; mkdir -p /www; hostname > /www/index.html; exec httpd -f -p 8080 -h /www
