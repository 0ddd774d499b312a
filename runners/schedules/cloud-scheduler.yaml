# A nightly audit on Dataflow, from the Flex Template in ../deploy/. Set the project, bucket, region and IMAGE, and run:
#   gcloud scheduler jobs create http scenebeam-audit --flags-file cloud-scheduler.yaml
# Status 1 shows as a failed Dataflow job. Nothing is launched twice: a second run would take new findings for known ones.
# IMAGE is the template's own, which also serves as the worker. Dataflow stops a job that is still running after 23 hours.
--project: my-project
--location: us-central1
--schedule: 17 2 * * *
--time-zone: Etc/UTC
--max-retry-attempts: 0
--oauth-service-account-email: scenebeam@my-project.iam.gserviceaccount.com
--http-method: post
--uri: https://dataflow.googleapis.com/v1b3/projects/my-project/locations/us-central1/flexTemplates:launch
--headers: Content-Type=application/json
--message-body: |
  {
    "launchParameter": {
      "jobName": "scenebeam-audit",
      "containerSpecGcsPath": "gs://my-bucket/templates/scenebeam.json",
      "parameters": {
        "command": "audit",
        "source": "gs://my-bucket/dataset",
        "out": "gs://my-bucket/audit",
        "arguments": "--fail-on new",
        "sdk_container_image": "IMAGE"
      },
      "environment": {
        "serviceAccountEmail": "scenebeam@my-project.iam.gserviceaccount.com",
        "tempLocation": "gs://my-bucket/temp",
        "additionalExperiments": ["max_workflow_runtime_walltime_seconds=82800"]
      }
    }
  }
