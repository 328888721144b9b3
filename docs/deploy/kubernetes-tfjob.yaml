# A chief, two workers and a parameter server as a Kubeflow TFJob. See kubernetes.md.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: train
spec:
  runPolicy:
    activeDeadlineSeconds: 604800 # so that a job which keeps crashing does end
  tfReplicaSpecs:
    Chief:
      replicas: 1
      restartPolicy: ExitCode
      template: &pod
        spec:
          terminationGracePeriodSeconds: 120
          automountServiceAccountToken: false
          securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000, runAsNonRoot: true}
          containers:
            - name: tensorflow # no other container gets TF_CONFIG
              image: YOUR_IMAGE
              command: [tfsup, --, python, train.py, "%checkpoint_path%"]
              env:
                - name: TFSUP_JOB_ID
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['training.kubeflow.org/job-name']"}
                - {name: TFSUP_MAP_EXIT, value: "42:143,122:143"} # ExitCode retries only codes from 128 up
                - {name: TFSUP_GRACE, value: 120s} # as terminationGracePeriodSeconds
                - {name: TFSUP_MAX_RESTARTS, value: "3"}
                - {name: TFSUP_GPUS, value: "1"} # as nvidia.com/gpu
                - {name: TFSUP_CHECKPOINT_DIR, value: /checkpoints}
                - {name: TFSUP_CHECKPOINT_URL, value: /store/%job_id%}
              ports:
                - {name: tfjob-port, containerPort: 2222}
              livenessProbe:
                httpGet: {path: /healthz, port: 8222}
                timeoutSeconds: 3
                failureThreshold: 6
              # No readinessProbe: the operator's Services give an unready pod no DNS record, so the tasks would never meet.
              resources:
                limits: {nvidia.com/gpu: "1"}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: checkpoints, mountPath: /checkpoints}
                - {name: store, mountPath: /store}
          volumes:
            - {name: checkpoints, emptyDir: {}} # not shared: tfsup's Python hook has the chief save the PS's variables
            - name: store
              persistentVolumeClaim: {claimName: YOUR_CLAIM} # ReadWriteMany
    Worker:
      replicas: 2
      restartPolicy: ExitCode
      template: *pod
    PS:
      replicas: 1
      restartPolicy: ExitCode
      template: *pod
