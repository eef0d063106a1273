# The team server's replicas. They need the secret `database`, whose key `url` names one PostgreSQL database.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandboxer
  namespace: sandboxer
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: sandboxer
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: sandboxer
      enableServiceLinks: false
      # Hooks under way get 30 s to finish.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 47717
        runAsGroup: 47717
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: server
          image: sandboxer-server
          imagePullPolicy: IfNotPresent
          command: [/opt/sandboxer/bin/sandboxer, serve, --host, 0.0.0.0, --port, "7717"]
          env:
            - {name: SANDBOXER_BACKEND, value: kubernetes}
            - {name: SANDBOXER_HOME, value: /var/lib/sandboxer/state}
            - name: SANDBOXER_DATABASE_URL
              valueFrom: {secretKeyRef: {name: database, key: url}}
          envFrom:
            - configMapRef: {name: settings}
          ports:
            - {name: http, containerPort: 7717}
          # There is no liveness probe: a restart is no cure for a database that is away.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sandboxer}
            - {name: temp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: temp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: sandboxer
  namespace: sandboxer
spec:
  selector:
    app.kubernetes.io/name: sandboxer
  # Any replica can take any request, but the last one has the member's workspace and warm pods.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 7717}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandboxer
  namespace: sandboxer
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: sandboxer
