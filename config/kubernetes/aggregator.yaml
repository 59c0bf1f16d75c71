# First: kubectl create secret generic fleetprof --from-literal=token="$(openssl rand -hex 32)"
# Then: kubectl port-forward service/fleetprof 7420 7421
# The pages are at http://localhost:7421, with the token as the password. docs/cluster.md shows how to capture.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetprof-aggregator
spec:
  # Two must never share one repository.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: fleetprof-aggregator}
  template:
    metadata:
      labels: {app: fleetprof-aggregator}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      # Open sessions are stored before it exits.
      terminationGracePeriodSeconds: 120
      # A service named fleetprof would otherwise set FLEETPROF_* variables of its own.
      enableServiceLinks: false
      containers:
        - name: aggregator
          image: fleetprof:0.1.0 # Built from config/Dockerfile, and pushed to your registry.
          args: [aggregator, --listen, "0.0.0.0:7420", --repository-root, /data/sessions]
          env:
            - name: FLEETPROF_TOKEN
              valueFrom:
                secretKeyRef: {name: fleetprof, key: token}
            # TLS, by a certificate that both sides derive from the token.
            - {name: FLEETPROF_TLS_FROM_TOKEN, value: "true"}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: http, containerPort: 7421}
          readinessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
          resources:
            requests: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: fleetprof}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fleetprof
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: fleetprof
spec:
  selector: {app: fleetprof-aggregator}
  ports:
    - {name: grpc, port: 7420}
    - {name: http, port: 7421}
