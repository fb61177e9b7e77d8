# Scales the Deployment `web` by the mossy controller `web`. Needs KEDA 2.18 or later. See docs/controllers.md.
#   kubectl create secret generic mossy --from-literal=api-key="$MOSSY_API_KEY"
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: mossy
spec:
  secretTargetRef:
    - parameter: token
      name: mossy
      key: api-key
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: web
spec:
  scaleTargetRef:
    name: web
  # The same as the controller's `action`.
  minReplicaCount: 1
  maxReplicaCount: 100
  # While mossy is down or its streams are stale: enough for a busy day, and never fewer than there are.
  fallback:
    failureThreshold: 3
    replicas: 60
    behavior: currentReplicasIfHigher
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Kubernetes would ignore a change of up to 10%, and the action has no such room to spare.
        scaleUp:
          tolerance: "0"
        scaleDown:
          tolerance: "0"
          stabilizationWindowSeconds: 60
  triggers:
    - type: metrics-api
      metricType: AverageValue  # `Value` would multiply the action by the replicas that there are
      metadata:
        url: http://orchestrator.mossy.svc:8000/v1/controllers/web/action?max_age_s=300
        valueLocation: action
        targetValue: "1"  # so the action is the replica count
        authMode: bearer
      authenticationRef:
        name: mossy
