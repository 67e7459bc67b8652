__multiple: true

smollm2:
  __description: SmolLM2 135M Instruct, small enough for a CPU.
  model.id: HuggingFaceTB/SmolLM2-135M-Instruct
  model.max_context: 8192

qwen3-0.6b:
  __description: Qwen3 0.6B.
  model.id: Qwen/Qwen3-0.6B
  model.max_context: 40960
  model.precision: bf16

qwen3-8b:
  __description: Qwen3 8B.
  model.id: Qwen/Qwen3-8B
  model.max_context: 40960
  model.precision: bf16

qwen3-235b:
  __description: Qwen3 235B-A22B Instruct 2507 in FP8, on 4 GPUs, with expert parallelism and an FP8 KV cache.
  model.id: Qwen/Qwen3-235B-A22B-Instruct-2507-FP8
  model.max_context: 262144
  model.precision: fp8
  serve.tensor_parallel: 4
  serve.expert_parallel: true
  serve.kv_cache_dtype: fp8

qwen25-7b:
  __description: Qwen2.5 7B Instruct in FP8.
  model.id: RedHatAI/Qwen2.5-7B-Instruct-FP8-dynamic
  model.max_context: 32768
  model.precision: fp8

qwen25-7b-bf16:
  __description: Qwen2.5 7B Instruct in BF16.
  model.id: Qwen/Qwen2.5-7B-Instruct
  model.max_context: 32768
  model.precision: bf16

llama-8b:
  __description: Llama 3.1 8B Instruct in BF16.
  model.id: meta-llama/Llama-3.1-8B-Instruct
  model.max_context: 131072
  model.precision: bf16

llama-70b:
  __description: Llama 3.3 70B Instruct in FP8, on 4 GPUs, with an FP8 KV cache.
  model.id: RedHatAI/Llama-3.3-70B-Instruct-FP8-dynamic
  model.max_context: 131072
  model.precision: fp8
  serve.tensor_parallel: 4
  serve.kv_cache_dtype: fp8

llama-70b-bf16:
  __description: Llama 3.3 70B Instruct in BF16, on 4 GPUs.
  model.id: meta-llama/Llama-3.3-70B-Instruct
  model.max_context: 131072
  model.precision: bf16
  serve.tensor_parallel: 4

llama-4-scout:
  __description: Llama 4 Scout 17B-16E Instruct in FP8, on 2 GPUs, with an FP8 KV cache.
  model.id: RedHatAI/Llama-4-Scout-17B-16E-Instruct-FP8-dynamic
  model.max_context: 10485760
  model.precision: fp8
  serve.tensor_parallel: 2
  serve.kv_cache_dtype: fp8

llama-4-maverick:
  __description: Llama 4 Maverick 17B-128E Instruct in FP8, on 8 GPUs, with an FP8 KV cache.
  model.id: RedHatAI/Llama-4-Maverick-17B-128E-Instruct-FP8
  model.max_context: 1048576
  model.precision: fp8
  serve.tensor_parallel: 8
  serve.kv_cache_dtype: fp8

granite-8b-bf16:
  __description: Granite 3.1 8B Instruct in BF16.
  model.id: ibm-granite/granite-3.1-8b-instruct
  model.max_context: 131072
  model.precision: bf16

mistral-24b:
  __description: Mistral Small 3.1 24B Instruct in FP8.
  model.id: RedHatAI/Mistral-Small-3.1-24B-Instruct-2503-FP8-dynamic
  model.max_context: 131072
  model.precision: fp8

mistral-24b-bf16:
  __description: Mistral Small 3.1 24B Instruct in BF16.
  model.id: mistralai/Mistral-Small-3.1-24B-Instruct-2503
  model.max_context: 131072
  model.precision: bf16

deepseek-r1:
  __description: DeepSeek R1 0528 in FP8, on 8 GPUs.
  model.id: deepseek-ai/DeepSeek-R1-0528
  model.max_context: 163840
  model.precision: fp8
  serve.tensor_parallel: 8

sim-small:
  __description: A quick model that only the simulator serves.
  model.id: sim-small
  serve.args_for.sim: { ttft: 15ms, tpot: 2ms, prefill-per-token: 10us, slowdown: 0.1, slots: 12 }

sim-large:
  __description: A slower model that only the simulator serves.
  model.id: sim-large
  serve.args_for.sim: { ttft: 40ms, tpot: 5ms, prefill-per-token: 20us, slowdown: 0.1, slots: 12 }
