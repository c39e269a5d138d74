# A run, or with another entrypoint a study, on Kubernetes, with KubeRay 1.6 or later.
# Fill in the image and the bucket; docs/guides/deploy.md is the manual.
# This file has never been applied to a cluster.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: oppo-1b
spec:
  entrypoint: oppo-dist-job train --preset oppo-1b --device cuda --out s3://FILL-IN/oppo-1b
  backoffLimit: 3 # Each retry makes a new cluster, which resumes from the bucket.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true

    # An env actor asks for a CPU, so a pod that declares none gets none of them.
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          initContainers:
            - name: redis
              image: &image FILL-IN/oppo-dist:0.2.0
              restartPolicy: Always # Which makes it a sidecar.
              command: [/opt/oppo-dist/deploy/start-redis.sh, $(POD_IP)]
              env:
                - &pod_ip
                  name: POD_IP
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
                - &password
                  name: REDISCLI_AUTH
                  valueFrom: {secretKeyRef: {name: oppo-dist-redis, key: password}}
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {memory: 5Gi}
          containers:
            - name: ray-head
              image: *image
              env:
                - *pod_ip
                - *password
                - {name: OPPO_DIST_REDIS, value: "redis://$(POD_IP):6380"}
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "300"}
              envFrom: &bucket # A study's runs write to the bucket from their own pods.
                - secretRef: {name: oppo-dist-bucket, optional: true}
              resources:
                requests: {cpu: "2", memory: 12Gi}
                limits: {cpu: "2", memory: 12Gi}

    workerGroupSpecs:
      - groupName: learner
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {num-cpus: "0"}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                envFrom: *bucket
                resources:
                  requests: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}

      # These pods may go on spot nodes: add your cluster's selector and toleration for them.
      - groupName: actors
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                envFrom: *bucket
                resources:
                  requests: {cpu: "8", memory: 12Gi}
                  limits: {cpu: "8", memory: 12Gi}
