# Generated from the Helm chart by `python -m scripts.manifests`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wattledger-node
  namespace: "wattledger"
  labels:
    app.kubernetes.io/name: wattledger
    app.kubernetes.io/instance: "wattledger"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wattledger-node
  labels:
    app.kubernetes.io/name: wattledger
    app.kubernetes.io/instance: "wattledger"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wattledger-node
  labels:
    app.kubernetes.io/name: wattledger
    app.kubernetes.io/instance: "wattledger"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wattledger-node}
subjects:
  - {kind: ServiceAccount, name: wattledger-node, namespace: "wattledger"}
