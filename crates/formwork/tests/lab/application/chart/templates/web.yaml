apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: localhost/busybox:test
          resources: {requests: {cpu: 20m}, limits: {cpu: 100m}}
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          args:
            - sh
            - -ec
            - |
              /bin/busybox --install -s /bin
              mkdir -p /www/cgi-bin
              hostname > /www/index.html
              printf '#!/bin/sh\necho\necho $REMOTE_ADDR\n' > /www/cgi-bin/client
              chmod +x /www/cgi-bin/client
              exec httpd -f -p 8080 -h /www
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 2
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 200}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  selector: {app: web}
  ports: [{port: 81, targetPort: 8080}]
---
{{- $certificate := genSelfSignedCert "shop.example.com" nil (list "shop.example.com") 30 }}
apiVersion: v1
kind: Secret
metadata: {name: web}
type: kubernetes.io/tls
data:
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  tls: [{hosts: [shop.example.com], secretName: web}]
  rules:
    - host: shop.example.com
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 81}}}}]
