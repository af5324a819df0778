# Build and push the image from the Dockerfile, and set `image` to its name. Then run:
#   kubectl create configmap trunkline --from-file=gateway.toml
#   kubectl create secret generic trunkline --from-literal=CLUSTER_SECRET="$(openssl rand -hex 32)" \
#     --from-literal=REDIS_URL=redis://… --from-literal=POSTGRES_URL=postgres://…
#   kubectl apply --filename trunkline.yaml
# Route an ingress with TLS to the `trunkline` service. ConfigMap changes apply without a restart.
apiVersion: apps/v1
# A StatefulSet, so that audit records not yet exported survive their pod.
kind: StatefulSet
metadata:
  name: trunkline
spec:
  serviceName: trunkline-replicas
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: trunkline }
  template:
    metadata:
      labels: { app: trunkline }
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pod's pause process then reaps the orphaned children of stdio servers.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: trunkline }
      containers:
        - name: trunkline
          image: trunkline:0.1.0
          envFrom:
            - secretRef: { name: trunkline }
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - { name: mcp, containerPort: 8700 }
            - { name: admin, containerPort: 8701 }
          readinessProbe:
            httpGet: { path: /readyz, port: mcp }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: mcp }
            failureThreshold: 6
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/trunkline, readOnly: true }
            - { name: state, mountPath: /var/lib/trunkline }
      volumes:
        - name: config
          configMap: { name: trunkline }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: trunkline
spec:
  selector: { app: trunkline }
  ports:
    - { name: mcp, port: 8700, targetPort: mcp }
---
apiVersion: v1
kind: Service
metadata:
  name: trunkline-replicas
spec:
  clusterIP: None
  selector: { app: trunkline }
  ports:
    - { name: admin, port: 8701, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trunkline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: trunkline }
