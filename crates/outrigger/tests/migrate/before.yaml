# A controller as charts write them.
apiVersion: v1
kind: ServiceAccount
metadata: {name: disks, namespace: storage}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: disks
  namespace: storage
spec:
  replicas: 2 # one leads
  selector:
    matchLabels: {app: disks}
  template:
    metadata:
      labels: {app: disks}
    spec:
      serviceAccountName: disks
      containers:
        - name: provisioner
          image: "registry.example/sig-storage/csi-provisioner:v6.3.0" # pinned
          args:
            - --csi-address=$(ADDRESS)
            - --leader-election
            - --timeout=60s
            - --feature-gates=Topology=true
            - --feature-gates=VolumeAttributesClass=false
            - --http-endpoint=:8080
          env:
            - {name: ADDRESS, value: /run/disks/csi.sock}
          ports:
            - {name: http-endpoint, containerPort: 8080}
          resources:
            requests: {cpu: 100m, memory: 20Mi}
            limits: {cpu: 1, memory: 400Mi}
          securityContext: {readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: socket, mountPath: /run/disks/}
        # The driver itself.
        - name: driver
          image: registry.example/disks:1
          livenessProbe:
            httpGet: {path: /healthz, port: 9808}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: resizer
          image: registry.example/sig-storage/csi-resizer:v2.2.1
          command: [/csi-resizer, -csi-address, $(ADDRESS)]
          args: [-leader-election=true, -timeout=1s, -timeout, 2m, "-http-endpoint=:8081"]
          env:
            - {name: ADDRESS, value: "unix:///csi/csi.sock"}
          ports:
            - {name: http-endpoint, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz/leader-election, port: http-endpoint}
          resources:
            requests: {cpu: 20m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: probe
          image: registry.example/sig-storage/livenessprobe:v2.19.0
          args: [--csi-address=/csi/csi.sock]
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: monitor
          image: registry.example/sig-storage/csi-external-health-monitor-controller:v0.16.0
      volumes:
        - {name: socket, emptyDir: {}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: disks-node, namespace: storage}
spec:
  selector:
    matchLabels: {app: disks-node}
  template:
    metadata:
      labels: {app: disks-node}
    spec:
      containers:
        - {name: registrar, image: "registry.example/sig-storage/csi-node-driver-registrar:v2.17.0"}
        - {name: probe, image: "registry.example/sig-storage/livenessprobe:v2.19.0"}
