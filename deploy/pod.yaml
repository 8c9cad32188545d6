# UNTESTED: no cluster has run this. It needs Kubernetes 1.29 or later, and:
#   kubectl create configmap ldp-gateway --from-file=config.toml=conf/sidecar.toml
#   kubectl create secret generic ldp-gateway --from-file=app.token --from-file=admin.token \
#     --from-file=upstream.token --from-file=upstream.secret
#   a ReadWriteOnce claim `ldp-gateway-state` on a block device, as SQLite cannot share a network file system
apiVersion: v1
kind: Pod
metadata:
  name: app
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8090"
spec:
  terminationGracePeriodSeconds: 90  # the application's own stop, then limits.drain_secs
  securityContext:
    runAsNonRoot: true
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    - name: ldp-gateway
      image: localhost/ldp-gateway
      imagePullPolicy: IfNotPresent
      restartPolicy: Always  # a sidecar: it starts before the application, and stops after it
      env:
        - { name: LDP_GATEWAY_LIMITS_RETENTION_DAYS, value: "7" }
      ports:
        - { name: gateway, containerPort: 8090 }
      startupProbe:
        httpGet: { path: /readyz, port: gateway }
        periodSeconds: 1
        failureThreshold: 120
      readinessProbe:  # off while it drains, or cannot write its store
        httpGet: { path: /readyz, port: gateway }
        periodSeconds: 5
      livenessProbe:
        httpGet: { path: /healthz, port: gateway }
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: { cpu: 100m, memory: 128Mi }
        limits: { memory: 512Mi }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: config, mountPath: /etc/ldp-gateway, readOnly: true }
        - { name: secrets, mountPath: /run/secrets/ldp-gateway, readOnly: true }
        - { name: state, mountPath: /var/lib/ldp-gateway }
        - { name: socket, mountPath: /run/ldp-gateway }
        - { name: tmp, mountPath: /tmp }
  containers:
    - name: app
      image: localhost/app
      imagePullPolicy: IfNotPresent
      env:
        - { name: LDP_GATEWAY_URL, value: "unix:/run/ldp-gateway/gateway.sock" }
        - name: LDP_GATEWAY_TOKEN
          valueFrom:
            secretKeyRef: { name: ldp-gateway, key: app.token }
      volumeMounts:
        - { name: socket, mountPath: /run/ldp-gateway }
  volumes:
    - { name: config, configMap: { name: ldp-gateway } }
    - { name: secrets, secret: { secretName: ldp-gateway, defaultMode: 0440 } }
    - { name: state, persistentVolumeClaim: { claimName: ldp-gateway-state } }
    - { name: socket, emptyDir: {} }
    - { name: tmp, emptyDir: {} }
