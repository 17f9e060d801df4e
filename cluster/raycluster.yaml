# A lasting cluster for `protositex submit`. Its GPU workers come and go with the jobs.
# Set the image, and see docs/cluster.md for the Secret.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: protositex
  namespace: protositex
spec:
  rayVersion: "2.61.0"
  # KubeRay draws the token, and keeps it in a Secret that has the cluster's name.
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    securityContext: &unprivileged
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # The head runs the command, and no worker.
    template:
      spec:
        securityContext: &no-root
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          fsGroup: 1000
          seccompProfile:
            type: RuntimeDefault
        containers:
          - name: ray-head
            image: &image registry.example.com/protositex:0.1.0
            securityContext: *unprivileged
            env:
              # The most workers below, and what each has. Ray does not tell a job.
              - {name: PROTOSITEX_AUTOSCALING, value: "nodes=8,cpus=6,gpus=1"}
            envFrom: &settings
              - secretRef:
                  name: protositex-settings # AWS_* and MLFLOW_*
            resources:
              requests: {cpu: "4", memory: 24Gi, ephemeral-storage: 50Gi}
              limits: {cpu: "4", memory: 24Gi}
  workerGroupSpecs:
    - groupName: gpu-48gb
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *no-root
          automountServiceAccountToken: false
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  # In MiB, as NVIDIA's GPU Feature Discovery labels it: an A6000, A40, L40S or more.
                  - matchExpressions:
                      - {key: nvidia.com/gpu.memory, operator: Gt, values: ["45000"]}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              securityContext: *unprivileged
              envFrom: *settings
              resources:
                requests: {cpu: "6", memory: 48Gi, ephemeral-storage: 50Gi, nvidia.com/gpu: 1}
                limits: {cpu: "6", memory: 48Gi, nvidia.com/gpu: 1}
