# In place of a running worker: every ten minutes, do what is due and stop.
# Push the image of docker/Dockerfile, name it below, and make the secret:
#   kubectl create secret generic pgmiss --from-file=PGMISS_DATABASE_URL=url.txt
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pgmiss
spec:
  schedule: "*/10 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The worker retries a job itself. A second pod would find nothing to do, and hide the failure.
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 30
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: worker
              image: pgmiss-worker:cpu
              args: [worker, --drain]
              envFrom:
                - secretRef:
                    name: pgmiss
              resources:
                requests: {cpu: "2", memory: 2Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
