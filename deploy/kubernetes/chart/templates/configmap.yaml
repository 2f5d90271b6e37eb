apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  policy.toml: {{- toYaml .Values.policy | indent 2 | trimPrefix " " }}
