# What every test finds running. `loose` is selected by the policy, and has no admission rules.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: web}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: loose}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: agent, namespace: web}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: agent, namespace: loose}}
  - apiVersion: v1
    kind: Service
    metadata: {name: proxy, namespace: web}
    spec: {clusterIP: 192.175.48.2, selector: {app: server}, ports: [{port: 3128, targetPort: 8000}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: other, namespace: web}
    spec: {clusterIP: 192.175.48.3, selector: {app: server}, ports: [{port: 443, targetPort: 8001}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: db, namespace: web}
    spec: {clusterIP: 192.175.48.6, selector: {app: server}, ports: [{port: 5432, targetPort: 8000}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: server, namespace: web, labels: {app: server, role: agent}}
    spec:
      serviceAccountName: agent
      containers: [{name: main, image: "busybox:stable"}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: burstable, namespace: loose, labels: {role: agent}}
    spec:
      serviceAccountName: agent
      containers:
        - name: main
          image: busybox:stable
          command: [nc, -ll, -p, "8080", -e, "true"]
          resources: {requests: {cpu: 1m}}
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 5}
  - apiVersion: v1
    kind: Pod
    metadata: {name: guaranteed, namespace: loose, labels: {role: agent}}
    spec:
      serviceAccountName: agent
      hostNetwork: true
      containers:
        - {name: main, image: "busybox:stable", resources: {limits: {cpu: 500m, memory: 128Mi}}}
