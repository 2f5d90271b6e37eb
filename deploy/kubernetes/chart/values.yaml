image:
  # Where you pushed the image that `cargo xtask package` builds.
  repository: localhost/enforcer
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Give yours with `--set-file policy=policy.toml`. A change reloads, and restarts nothing, unless
# it adds the first host rule or removes the last: those need other mounts and DNS settings.
policy: |
  version = 1

  [profiles.agent]
  pods = [{ namespace = "agents", labels = { role = "agent" } }]
  allow_hosts = ["example.com", "http://example.com"]
  # This line and the next profile are only for a proxy of your own, or `broker.enabled`.
  brokers = ["service:agents/broker:3128"]

  [profiles.broker]
  pods = [{ namespace = "agents", labels = { role = "broker" } }]
  resolvers = ["service:kube-system/kube-dns"]
  allow = [{ to = "public", ports = [80, 443], protocols = ["tcp"], label = "web" }]

admission:
  # Every pod here must have the gate, and no privilege that defeats the boundary.
  namespaces: [agents]
  # Adds the gate to those pods. The cluster must serve MutatingAdmissionPolicy.
  inject: false

# The standalone broker, as the Service that the default policy names. Its namespace must exist.
# Host rules do not need it.
broker:
  enabled: false
  name: broker
  namespace: agents
  replicas: 1
  config: |
    version = 1
    listen = "0.0.0.0:3128"

    [tenants.agents]
    allow_hosts = ["example.com"]
  # A Secret whose keys appear as files beside the configuration: tokens, credentials, and the
  # `ca_file` that /fetch and tools need, since the image holds no certificates.
  secret: ""
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 512Mi}

# Lets the daemon prove its work by real attempts and abort revoked flows, lets `enforcer verify`
# run, and lets the brokers of host rules outlast the daemon's pod. It takes the host's PID namespace,
# CAP_SYS_ADMIN and CAP_SYS_PTRACE.
enterNamespaces: false

# The first step of uninstalling: removes all enforcement from every node.
detach: false

# On the node's own network, with no authentication. "0.0.0.0" lets Prometheus in.
metrics:
  address: 127.0.0.1
  port: 9464

# The node's mounts.
cgroupRoot: /sys/fs/cgroup
bpfMount: /sys/fs/bpf

extraArgs: []
extraEnv: []
# Under SELinux, `{ type: spc_t }`.
seLinuxOptions: {}
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    # The kernel charges the maps to it too.
    memory: 512Mi
