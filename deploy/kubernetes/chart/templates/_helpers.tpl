{{- define "enforcer.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Not empty if the policy may have host rules. Helm 3 cannot be relied on to parse TOML. */}}
{{- define "enforcer.hasHostRules" -}}
{{ regexReplaceAll `(?m)^\s*#.*$` .Values.policy "" | regexFind `allow_hosts|["']learn["']` }}
{{- end }}

{{/* What the daemon's container and the detaching ones share. */}}
{{- define "enforcer.container" -}}
image: {{ include "enforcer.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - {name: ENFORCER_STATE_DIR, value: /host/bpf/enforcer}
  - {name: ENFORCER_CGROUP_ROOT, value: /host/cgroup}
  - name: NODE_NAME
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
  {{- with .Values.extraEnv }}{{ toYaml . | nindent 2 }}{{ end }}
securityContext:
  runAsUser: 0
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
  {{- with .Values.seLinuxOptions }}
  seLinuxOptions: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if .Values.enterNamespaces }}
  appArmorProfile: {type: Unconfined}
  capabilities:
    drop: [ALL]
    add: [BPF, NET_ADMIN, PERFMON, DAC_OVERRIDE, SYS_ADMIN, SYS_PTRACE, SYS_CHROOT, SETUID, SETGID]
  {{- else }}
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    add: [BPF, NET_ADMIN, PERFMON]
  {{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: policy, mountPath: /etc/enforcer, readOnly: true}
  - {name: cgroup, mountPath: /host/cgroup, readOnly: {{ not (or .Values.enterNamespaces (include "enforcer.hasHostRules" .)) }}}
  # Not at /sys/fs/bpf, where the runtime's AppArmor profile forbids writes.
  - {name: bpf, mountPath: /host/bpf}
  - {name: control, mountPath: /run/enforcer}
{{- end }}

{{- define "enforcer.guardedNamespaces" -}}
matchResources:
  namespaceSelector:
    matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: In
        values: {{ toJson .Values.admission.namespaces }}
{{- end }}
