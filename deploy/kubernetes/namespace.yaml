apiVersion: v1
kind: Namespace
metadata:
  name: mossy
  labels:
    pod-security.kubernetes.io/enforce: restricted
