# Generated from the Helm chart by `python -m scripts.manifests`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wattledger-collector
  namespace: "wattledger"
  labels:
    app.kubernetes.io/name: wattledger
    app.kubernetes.io/instance: "wattledger"
automountServiceAccountToken: false
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: wattledger-collector
  namespace: "wattledger"
  labels:
    app.kubernetes.io/name: wattledger
    app.kubernetes.io/instance: "wattledger"
  annotations:
    # It holds what each budget has used.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: "1Gi"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wattledger-collector
  namespace: "wattledger"
  labels:
    app.kubernetes.io/name: wattledger
    app.kubernetes.io/instance: "wattledger"
spec:
  # Never two at once: each would count every Dataflow job.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: wattledger
      app.kubernetes.io/instance: "wattledger"
      app.kubernetes.io/component: collector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wattledger
        app.kubernetes.io/instance: "wattledger"
        app.kubernetes.io/component: collector
    spec:
      serviceAccountName: wattledger-collector
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: collector
          image: "localhost/wattledger:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - collector
            - --config.file=/etc/wattledger/config.yml
            - --web.listen-address=:9878
          ports:
            - {name: metrics, containerPort: 9878}
          terminationMessagePolicy: FallbackToLogsOnError
          livenessProbe:
            httpGet: {port: metrics, path: /-/healthy, scheme: HTTP}
            periodSeconds: 30
            failureThreshold: 3
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {port: metrics, path: /-/ready, scheme: HTTP}
            periodSeconds: 30
            failureThreshold: 3
            timeoutSeconds: 10
          startupProbe:
            httpGet: {port: metrics, path: /-/ready, scheme: HTTP}
            periodSeconds: 2
            failureThreshold: 90
            timeoutSeconds: 10
          resources:
            limits:
              cpu: "1"
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/lib/wattledger}
            - {name: config, mountPath: /etc/wattledger, readOnly: true}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: wattledger-collector}
        - name: config
          configMap: {name: wattledger}
