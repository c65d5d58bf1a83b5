# Removes what runs have left whose sbx never came back. Put in the image that `sbx image push` prints.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sbx-gc, namespace: sbx}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sbx-gc, namespace: sbx}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sbx-gc, namespace: sbx}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sbx-gc}
subjects:
  - {kind: ServiceAccount, name: sbx-gc, namespace: sbx}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: sbx-gc, namespace: sbx}
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 840
      template:
        spec:
          serviceAccountName: sbx-gc
          restartPolicy: Never
          nodeSelector: {kubernetes.io/os: linux}
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: gc
              image: GUEST_IMAGE
              args: [gc, --backend, kubernetes]
              env:
                - {name: HOME, value: /nonexistent}
              resources:
                requests: {cpu: 10m, memory: 64Mi}
                limits: {cpu: "1", memory: 512Mi}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
