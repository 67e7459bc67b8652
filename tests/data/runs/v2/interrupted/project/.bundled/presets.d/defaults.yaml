__description: What the bundled pipelines assume. vLLM on this host's NVIDIA GPUs, with the native load generator.
extends: [local, nvidia, vllm, failures, environment]

platform.kind: plain

# Neither holds a default that a named model or workload could inherit by accident.
model: {}
workload.tool: native

serve.args: {}
serve.env: {}

mlflow: {}
csv: {}
s3: {}
slack: {}
slo: {}
regression:
  threshold_percent: null
  ttft_threshold_percent: null
  run_noise_percent: null
  metrics: null
  allow_different: null
  allow_missing: null
  strict: null
telemetry: { gpus: [], gpu_labels: {}, variables: {}, interval: null, prometheus: null, price_per_gpu_hour: null, price_per_hour: null }
