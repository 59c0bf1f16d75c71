# One agent on each node. A training pod runs as root or as the agent's user, and has the Python package. It mounts the
# same host path at /run/fleetprof, and sets FLEETPROF_STATE_DIR=/run/fleetprof and FLEETPROF_ATTACH=1.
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
      # So that it can see whether a worker that does not answer is stopped or blocked.
      hostPID: true
      # NVML reaches a container only through this runtime. Leave it out on nodes with no NVIDIA GPU.
      runtimeClassName: nvidia
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      tolerations:
        # Each cloud taints its GPU nodes in its own way.
        - {operator: Exists}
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
