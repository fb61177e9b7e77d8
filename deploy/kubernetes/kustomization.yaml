# docs/deployment.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mossy

resources:
  - namespace.yaml
  - redis.yaml
  - stm.yaml
  - env.yaml
  - orchestrator.yaml
  - ltm.yaml
  - ollama.yaml
  - network.yaml

patches:
  - path: each-service.yaml
    target: {kind: Deployment}
  - path: on-a-gpu.yaml
    target: {name: ltm|ollama, kind: Deployment|StatefulSet}

configMapGenerator:
  - name: settings
    literals:
      - MOSSY_STM_URL=http://stm:8001
      - MOSSY_LTM_URL=http://ltm:8002
      - MOSSY_ENV_URL=http://env:8003
      - MOSSY_REDIS=redis://redis:6379/0
      - MOSSY_OLLAMA_URL=http://ollama:11434
      - MOSSY_MODEL=mistral:7b
      - MOSSY_EMBED_MODEL=all-minilm

secretGenerator:
  - name: key
    envs: [key.env] # MOSSY_API_KEY=...; git ignores this file

images:
  - {name: mossy-stm, newTag: 0.5.0}
  - {name: mossy-ltm, newTag: 0.5.0}
  - {name: mossy-env, newTag: 0.5.0}
  - {name: mossy-orchestrator, newTag: 0.5.0}
