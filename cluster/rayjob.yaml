# One training run, on a cluster that is made for it and removed after it.
# Set the image and the entrypoint, and see docs/cluster.md for the Secret.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: protositex-train
  namespace: protositex
spec:
  # Nothing is staged here, so each input must be on S3 already.
  entrypoint: >-
    protositex train s3://my-bucket/reviews --out s3://my-bucket/runs/reviews
    --encoder s3://my-bucket/encoders/roberta-large --workers 4
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "60"
  # If the head is lost, a new cluster runs the same command, which resumes.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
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
        replicas: 4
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
                    # In MiB, from NVIDIA's GPU Feature Discovery: an A6000, A40, L40S or more.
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
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      securityContext: *no-root
      automountServiceAccountToken: false
      containers:
        - name: ray-job-submitter
          image: *image
          securityContext: *unprivileged
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
