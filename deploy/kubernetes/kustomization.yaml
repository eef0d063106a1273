# Name your two images here, then run `kubectl apply -k deploy/kubernetes`. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [sandboxes.yaml, server.yaml]
images:
  - name: sandboxer-server
    newName: registry.example.com/sandboxer-server
    newTag: "1"
configMapGenerator:
  - name: settings
    namespace: sandboxer
    literals:
      - SANDBOXER_IMAGE=registry.example.com/sandboxer-hooks:1
