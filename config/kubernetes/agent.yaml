# One agent on each node. A training pod runs as the same user, mounts the same host path, sets FLEETPROF_STATE_DIR to it
# and FLEETPROF_JOB to its job's name, and calls fleetprof.attach().
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fleetprof-agent
spec:
  selector:
    matchLabels: {app: fleetprof-agent}
  template:
    metadata:
      labels: {app: fleetprof-agent}
    spec:
      # For the node's own network counters.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      initContainers:
        # A new host path belongs to root.
        - name: own-state
          image: fleetprof:0.1.0
          command: [install, -d, -o, "1000", -m, "0700", /run/fleetprof]
          securityContext: {runAsUser: 0}
          volumeMounts:
            - {name: state, mountPath: /run/fleetprof}
      containers:
        - name: agent
          image: fleetprof:0.1.0 # Built from config/Dockerfile, and pushed to your registry.
          args: [agent, --aggregator, "fleetprof:7420", --state-dir, /run/fleetprof]
          securityContext: {runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: FLEETPROF_TOKEN
              valueFrom:
                secretKeyRef: {name: fleetprof, key: token}
            # TLS, by a certificate that both sides derive from the token.
            - {name: FLEETPROF_TLS_FROM_TOKEN, value: "true"}
            # NVML's counters, without taking a GPU from the jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          volumeMounts:
            - {name: state, mountPath: /run/fleetprof}
      volumes:
        - name: state
          hostPath: {path: /var/lib/fleetprof, type: DirectoryOrCreate}
