# A CSI driver's controller with outrigger beside it. Put in both images, your driver's flags, and
# the roles that your driver has. `outrigger doctor` prints the rules for any other command line.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-controller
  namespace: kube-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-controller
  namespace: kube-system
spec:
  replicas: 2
  # With required anti-affinity, a surge pod may find no node.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: csi-controller}
  template:
    metadata:
      labels: {app: csi-controller}
    spec:
      serviceAccountName: csi-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: csi-controller}
      # Both containers have one user, so that outrigger may write to the driver's socket.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          image: registry.example/my-driver:1
          args: ["--endpoint=unix:///csi/csi.sock"]
          livenessProbe:
            httpGet: {path: /healthz, port: 9808}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: outrigger
          image: outrigger:0.1.0
          args:
            - --roles=provisioner,attacher,resizer,snapshotter
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --http-endpoint=:9808
          ports:
            - {name: metrics, containerPort: 9808}
          livenessProbe:
            httpGet: {path: /healthz/leader-election, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - {name: socket, emptyDir: {}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-controller
# If a class or a volume names a Secret, grant `get` on it with a Role in its namespace.
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, volumeattributesclasses]
    verbs: [get, list, watch]
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, update]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, patch]
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-controller}
subjects:
  - {kind: ServiceAccount, name: csi-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: csi-controller
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: csi-controller
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: csi-controller}
subjects:
  - {kind: ServiceAccount, name: csi-controller, namespace: kube-system}
