apiVersion: apps/v1
kind: Deployment
metadata:
  name: reportfan-scheduler
spec:
  replicas: 2
  selector:
    matchLabels: {app: reportfan, role: scheduler}
  template:
    metadata:
      labels: {app: reportfan, role: scheduler}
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
          args: [run, --role, scheduler, --role, web]
          envFrom:
            - secretRef: {name: reportfan}
          securityContext: *confined
          ports:
            - {name: web, containerPort: 8025}
            - {name: public, containerPort: 8026}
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
apiVersion: v1
kind: Service
metadata:
  name: reportfan
spec:
  selector: {app: reportfan, role: scheduler}
  ports:
    - {name: web, port: 8025, targetPort: web}
    - {name: public, port: 8026, targetPort: public}
