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
        - name: outrigger
          image: registry.example/outrigger:1
          args:
          - --roles=resizer,provisioner
          - --csi-address=$(ADDRESS)
          - --leader-election=true
          - --health-port=9808
          - --resizer-timeout=2m
          - --resizer-http-endpoint=:8081
          - --provisioner-timeout=60s
          - --provisioner-feature-gates=Topology=true
          - --provisioner-feature-gates=VolumeAttributesClass=false
          - --provisioner-http-endpoint=:8080
          env:
          - name: ADDRESS
            value: /run/disks/csi.sock
          - name: RESIZER_ADDRESS
            value: unix:///csi/csi.sock
          livenessProbe:
            httpGet:
              path: /healthz/leader-election
              port: 8081
          ports:
          - name: http-endpoint
            containerPort: 8080
          - name: http-endpo-8081
            containerPort: 8081
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
          - name: socket
            mountPath: /run/disks/
          - name: socket
            mountPath: /csi
        # The driver itself.
        - name: driver
          image: registry.example/disks:1
          livenessProbe:
            httpGet: {path: /healthz, port: 9808}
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
