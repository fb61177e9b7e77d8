apiVersion: apps/v1
kind: Deployment
metadata:
  name: env
spec:
  replicas: 1
  selector:
    matchLabels: {app: env}
  template:
    metadata:
      labels: {app: env}
    spec:
      containers:
        - name: mossy
          image: mossy-env
          ports:
            - {name: http, containerPort: 8003}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: env
spec:
  selector: {app: env}
  ports:
    - {name: http, port: 8003, targetPort: http}
