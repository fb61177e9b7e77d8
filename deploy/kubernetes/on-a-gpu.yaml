# Label the GPU node pool `mossy/pool=gpu`, or change this selector to a label that it has.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  template:
    spec:
      nodeSelector:
        mossy/pool: gpu
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
