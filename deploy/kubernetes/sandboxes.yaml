# Where sandboxes run, and all that the server may do there. Keep nothing else in this namespace:
# whoever can create a pod in it can read its secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: sandboxer-hooks
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: sandboxer-hooks
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: v1
kind: Namespace
metadata:
  name: sandboxer
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandboxer
  namespace: sandboxer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxer
  namespace: sandboxer-hooks
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  # A WebSocket opens with GET, and from Kubernetes 1.35 it needs `create` as well.
  - apiGroups: [""]
    resources: [pods/attach]
    verbs: [get, create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandboxer
  namespace: sandboxer-hooks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sandboxer
subjects:
  - kind: ServiceAccount
    name: sandboxer
    namespace: sandboxer
