# An agent and its broker, for the chart's default policy. Both are stand-ins that run busybox:
# replace their images and commands, and keep the rest.
apiVersion: v1
kind: Namespace
metadata: {name: agents}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent, namespace: agents}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata: {name: broker, namespace: agents}
spec:
  selector: {role: broker}
  ports: [{port: 3128}]
---
apiVersion: v1
kind: Pod
metadata: {name: broker, namespace: agents, labels: {role: broker}}
spec:
  serviceAccountName: agent
  securityContext: {runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  initContainers:
    - name: gate
      image: localhost/enforcer:0.1.0
      args: [wait, --strict, --timeout=600]
      securityContext: {capabilities: {drop: [ALL]}}
  containers:
    - name: broker
      image: busybox:stable
      command: [nc, -ll, -p, "3128", -e, echo, the broker answered]
      securityContext: {capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Pod
metadata: {name: agent, namespace: agents, labels: {role: agent}}
spec:
  serviceAccountName: agent
  securityContext: {runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  initContainers:
    - name: gate
      image: localhost/enforcer:0.1.0
      args: [wait, --strict, --timeout=600]
      securityContext: {capabilities: {drop: [ALL]}}
  containers:
    - name: agent
      image: busybox:stable
      command: [sleep, "86400"]
      # The kubelet gives the Service's address, so the agent needs no DNS.
      env:
        - {name: http_proxy, value: "http://$(BROKER_SERVICE_HOST):3128"}
        - {name: https_proxy, value: "http://$(BROKER_SERVICE_HOST):3128"}
      securityContext: {capabilities: {drop: [ALL]}}
