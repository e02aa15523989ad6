# A training job that meets the `restricted` pod security profile.
# Put in your own image (see scripts/docker/Dockerfile), then: kubectl apply -f job.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: torchkiln-cache # keeps compiled code, so that the next Job starts warm
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 54321 # any uid will do
        runAsGroup: 54321
        fsGroup: 54321 # lets that user write to the volume
        fsGroupChangePolicy: OnRootMismatch # otherwise each start visits every cached file
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: registry.example.org/team/trainer:1
          command: [python, /app/train.py]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            # The compile workers are sized to these limits.
            limits: {nvidia.com/gpu: 1, cpu: "8", memory: 32Gi}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: cache, persistentVolumeClaim: {claimName: torchkiln-cache}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
