# The web role is there for the probes. KEDA sets the number of replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reportfan-worker
spec:
  selector:
    matchLabels: {app: reportfan, role: worker}
  template:
    metadata:
      labels: {app: reportfan, role: worker}
    spec:
      # A mail at its closing dot waits up to ten minutes for the relay's reply.
      terminationGracePeriodSeconds: 690
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: migrate
          image: reportfan-project
          args: [migrate]
          envFrom:
            - secretRef: {name: reportfan}
            - secretRef: {name: reportfan-owner}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: reportfan
          image: reportfan-project
          args: [run, --role, worker, --role, web]
          envFrom:
            - secretRef: {name: reportfan}
          securityContext: *confined
          ports:
            - {name: web, containerPort: 8025}
          startupProbe:
            tcpSocket: {port: web}
            periodSeconds: 2
            failureThreshold: 60
          # Liveness leaves the ledger out: restarting every pod would not bring a database back.
          livenessProbe:
            tcpSocket: {port: web}
            periodSeconds: 20
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: web}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: spool, mountPath: /tmp}
      volumes:
        - name: spool
          emptyDir: {}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: reportfan-worker
spec:
  scaleTargetRef: {name: reportfan-worker}
  minReplicaCount: 1
  maxReplicaCount: 8
  pollingInterval: 15
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: REPORTFAN_LEDGER
        # The depth of the queue, from its ranges: a small table, however long the history is.
        query: SELECT coalesce(sum(last - first + 1), 0) FROM reportfan.queue WHERE not_before IS NULL
        targetQueryValue: "20000"
