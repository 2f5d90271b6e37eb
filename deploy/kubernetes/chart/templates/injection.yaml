{{- if and .Values.admission.inject .Values.admission.namespaces }}
{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}{{ $api = . }}{{ end }}
{{- end }}
apiVersion: {{ required "admission.inject needs a cluster that serves MutatingAdmissionPolicy" $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: has-no-gate
      expression: >-
        !object.spec.?initContainers.orValue([]).exists(c, c.name == 'gate')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.initContainers) ? [] :
            [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}]) +
          [JSONPatch{op: 'add', path: '/spec/initContainers/0', value: Object.spec.initContainers{
            name: 'gate',
            image: {{ include "enforcer.image" . | squote }},
            args: ['wait', '--strict', '--timeout=600'],
            securityContext: Object.spec.initContainers.securityContext{
              runAsNonRoot: true,
              allowPrivilegeEscalation: false,
              seccompProfile: Object.spec.initContainers.securityContext.seccompProfile{type: 'RuntimeDefault'},
              capabilities: Object.spec.initContainers.securityContext.capabilities{drop: ['ALL']}}}}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}
spec:
  policyName: {{ .Release.Name }}
  {{- include "enforcer.guardedNamespaces" . | nindent 2 }}
{{- end }}
