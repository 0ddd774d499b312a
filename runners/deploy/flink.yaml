# A Flink session cluster for Kubernetes, with a pool of Python workers beside each task manager.
# Set the worker image, which the Dockerfile here builds, and scale the task managers' replicas.
# Only during its start-up time does Flink wait for a lost task manager to be replaced, so that time is long.
apiVersion: v1
kind: ConfigMap
metadata:
  name: scenebeam-flink
data:
  FLINK_PROPERTIES: |
    jobmanager.rpc.address: scenebeam-jobmanager
    blob.server.port: 6124
    resourcemanager.standalone.start-up-time: 200 d
    jobmanager.memory.process.size: 2g
    jobmanager.memory.jvm-metaspace.size: 512m
    taskmanager.numberOfTaskSlots: 4
    taskmanager.memory.process.size: 4g
    taskmanager.memory.jvm-metaspace.size: 1g
    taskmanager.memory.task.off-heap.size: 256m
    taskmanager.memory.managed.fraction: 0.1
    taskmanager.memory.network.fraction: 0.2
---
# Flink's ports have no authentication. Keep this service inside the cluster and reach it with `kubectl port-forward`.
apiVersion: v1
kind: Service
metadata:
  name: scenebeam-jobmanager
spec:
  selector: {app: scenebeam-jobmanager}
  ports:
    - {name: rpc, port: 6123}
    - {name: blob, port: 6124}
    - {name: rest, port: 8081}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scenebeam-jobmanager
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: scenebeam-jobmanager}
  template:
    metadata:
      labels: {app: scenebeam-jobmanager}
    spec:
      containers:
        - name: jobmanager
          image: flink:2.0.1-java17
          args: [jobmanager]
          envFrom:
            - configMapRef: {name: scenebeam-flink}
          resources:
            requests: {cpu: "1", memory: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scenebeam-taskmanager
spec:
  replicas: 2
  selector:
    matchLabels: {app: scenebeam-taskmanager}
  template:
    metadata:
      labels: {app: scenebeam-taskmanager}
    spec:
      containers:
        - name: taskmanager
          image: flink:2.0.1-java17
          args: [taskmanager]
          envFrom:
            - configMapRef: {name: scenebeam-flink}
          resources:
            requests: {cpu: 500m, memory: 4Gi}
        # Listens on localhost:50000 and starts one Python process for each slot. All reading and writing happens here.
        - name: python
          image: scenebeam-worker:0.3.0
          args: [--worker_pool]
          envFrom:
            - secretRef: {name: scenebeam-storage, optional: true}
          resources:
            requests: {cpu: "4", memory: 4Gi, ephemeral-storage: 10Gi}
