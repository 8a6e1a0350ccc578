# A fit as a DaskJob, for the Dask Kubernetes operator, which removes the cluster when the job ends.
# Build and push the Dockerfile beside this file, edit the three marked lines, then run:
#
#   openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=daskkm -keyout tls.key -out tls.crt
#   kubectl create secret tls daskkm-tls --key tls.key --cert tls.crt && rm tls.key tls.crt
#   kubectl apply -f cluster_configs/kubernetes/daskjob.yaml
#   kubectl logs -f daskkm-runner

apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: daskkm   # The scheduler's address and the service's selector below repeat this name.
spec:
  job:
    spec:
      restartPolicy: Never   # A failure frees the workers. Delete the job and apply it again to resume.
      securityContext: &security
        runAsNonRoot: true
        fsGroup: 1000
      volumes: &volumes
        - name: data
          persistentVolumeClaim:
            claimName: daskkm-data   # EDIT: a ReadWriteMany claim that holds the data.
        - name: tls
          secret:
            secretName: daskkm-tls
            defaultMode: 0440
      containers:
        - name: driver
          image: &image registry.example.com/daskkm:latest   # EDIT
          command: [daskkm, fit, --scheduler, $(DASK_SCHEDULER_ADDRESS), --checkpoint, /data/fit.checkpoint]
          args: [/data/input, -k, "6", -o, /data/model.parquet, --labels, /data/labels]   # EDIT
          env:
            # The operator's default is tcp://, which would run the code of any pod that connects.
            - &address {name: DASK_SCHEDULER_ADDRESS, value: "tls://daskkm-scheduler:8786"}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /tls/tls.key}
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 300s}   # Pods start in any order.
            - {name: DASKKM_MIN_WORKERS, value: "2"}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
          resources: &small
            requests: {cpu: "1", memory: 4Gi}

  cluster:
    spec:
      worker:
        replicas: 2
        spec:
          securityContext: *security
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              command: [dask, worker, $(DASK_SCHEDULER_ADDRESS), --name, $(DASK_WORKER_NAME)]
              args: &server
                - --tls-ca-file=/tls/tls.crt
                - --tls-cert=/tls/tls.crt
                - --tls-key=/tls/tls.key
                - --dashboard-address=127.0.0.1:8787   # kubectl port-forward reaches it.
              env: [*address]
              volumeMounts: *mounts
              resources:
                limits: {cpu: "8", memory: 32Gi}   # Dask takes its threads and memory limit from these.

      scheduler:
        spec:
          securityContext: *security
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler, --protocol=tls, --port=8786]
              args: *server
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              volumeMounts: *mounts
              resources: *small
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: daskkm
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
