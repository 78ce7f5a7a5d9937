# The application of `cargo xtask demo`: two web servers behind an address of their own.
apiVersion: apps/v1
kind: Deployment
metadata: {name: hello}
spec:
  replicas: 2
  selector: {matchLabels: {app: hello}}
  template:
    metadata: {labels: {app: hello}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: localhost/busybox:test
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
          args:
            - sh
            - -ec
            - echo "Hello from $HOSTNAME" > /index.html; exec /bin/busybox httpd -f -p 8080 -h /
---
apiVersion: v1
kind: Service
metadata: {name: hello}
spec:
  type: LoadBalancer
  selector: {app: hello}
  ports: [{port: 80, targetPort: 8080}]
