# A nightly audit on the cores of one pod. Set the image (the target `worker` of ../deploy/Dockerfile) and the bucket,
# give the service account access to it, and run: kubectl apply -f kubernetes.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: scenebeam-audit
spec:
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      # 23 hours for all attempts, or a run that hangs would keep every later one from starting.
      activeDeadlineSeconds: 82800
      backoffLimit: 2
      # Only a run that failed is tried again. After status 1, a second run would take the new findings for known ones.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {containerName: audit, operator: In, values: [1, 2]}
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: scenebeam
          containers:
            - name: audit
              image: IMAGE
              command: [scenebeam]
              args: [audit, "s3://my-bucket/dataset", -o, "s3://my-bucket/audit", --fail-on, new, --workers, "4"]
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests: {cpu: "4", memory: 4Gi}
                limits: {memory: 4Gi}
