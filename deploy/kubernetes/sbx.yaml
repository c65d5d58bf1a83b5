# A namespace for sandboxes, and all that sbx needs in it. Keep other workloads out of it:
# whoever has this Role can create Pods there, and so read any Secret in it.
apiVersion: v1
kind: Namespace
metadata:
  name: sbx
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sbx, namespace: sbx}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sbx, namespace: sbx}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  # The link. A WebSocket counts as get, and in later releases of Kubernetes as create too.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # To wait for room without polling.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sbx, namespace: sbx}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sbx}
subjects: # add your users, or your CI runners' service account
  - {kind: ServiceAccount, name: sbx, namespace: sbx}
