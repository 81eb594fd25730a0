# Set the image here and the zone and Prometheus in config.yml, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wattledger
resources: [namespace.yaml, rbac.yaml, node.yaml, collector.yaml]
images:
  - name: localhost/wattledger
    newName: localhost/wattledger # where you pushed it
configMapGenerator:
  - name: wattledger
    files: [config.yml]
# For another size of the ledger's claim, as when an existing one cannot grow:
# patches:
#   - target: {kind: PersistentVolumeClaim}
#     patch: "[{op: replace, path: /spec/resources/requests/storage, value: 1Gi}]"
