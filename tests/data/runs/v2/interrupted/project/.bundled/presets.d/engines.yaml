# Each engine's `settings` say how it spells the common settings of `serve`. vLLM's spellings are
# aliases everywhere, so that a flag in `serve.args` is translated or refused, never misread.
__multiple: true

# A router must show errors as they are: it retries nothing, and takes no saturated server out of service.
vllm-router:
  __description: Put vLLM's router before the replicas or roles. vLLM's roles have it by default.
  __unset: [serve.router]
  serve.router: &vllm-router
    name: vllm-router
    program: vllm-router
    launch: &router-launch
      host: "{host}"
      port: "{port}"
      prometheus-host: "{host}"
      prometheus-port: "{side_port}"
      worker-startup-timeout-secs: "{ready_seconds}"
      worker-startup-check-interval: "1"
    args:
      policy: round_robin
      disable-retries: true
      disable-circuit-breaker: true
      health-failure-threshold: 1000000
      request-timeout-secs: 86400
      log-level: warning
    aggregated: &worker-urls { first: [--worker-urls], each: { server: ["{url}"] } }
    disaggregated:
      engines: [vllm]
      first: [--vllm-pd-disaggregation]
      each: &role-urls { prefill: [--prefill, "{url}"], decode: [--decode, "{url}"] }
    image: docker.io/vllm/vllm-router:v0.1.17
    install: pip install vllm-router==0.1.17

sglang-router:
  __description: Put SGLang's router before the replicas or roles. SGLang's roles have it by default.
  __unset: [serve.router]
  serve.router: &sglang-router
    name: sglang-router
    program: sglang-router
    subcommand: [launch]
    launch: *router-launch
    args:
      policy: round_robin
      disable-retries: true
      disable-circuit-breaker: true
      disable-health-check: true
      request-timeout-secs: 86400
      log-level: warn
    aggregated: *worker-urls
    disaggregated:
      engines: [sglang]
      first: [--pd-disaggregation]
      each: { prefill: [--prefill, "{url}", "{side_port}"], decode: [--decode, "{url}"] }
    health_path: /readiness
    found_servers_key: healthy_workers
    image: docker.io/lmsysorg/sgl-model-gateway:v0.3.2
    install: pip install sglang-router==0.3.2

vllm:
  __description: Serve with vLLM.
  __unset: [serve.engine]
  serve.engine:
    name: vllm
    program: vllm
    subcommand: [serve]
    launch: { served-model-name: "{name}", host: "{host}", port: "{port}" }
    # The second makes replies count their cached tokens, which shows a cache hit that was not planned.
    args: { no-enable-log-requests: true, enable-prompt-tokens-details: true }
    negative_flags: true
    plain_switches: [disable-log-stats, aggregate-engine-logging, headless, grpc, data-parallel-multi-port-external-lb]
    file_flags: [chat-template, tokenizer, config, lora-modules, speculative-config]
    libraries: &python ["../lib/python*/*-packages/*.dist-info/RECORD"]
    env: { VLLM_NO_USAGE_STATS: "1" }
    settings:
      tensor_parallel: { flag: tensor-parallel-size, aliases: [tp], default: 1 }
      pipeline_parallel: { flag: pipeline-parallel-size, aliases: [pp] }
      data_parallel: { flag: data-parallel-size, aliases: [dp] }
      expert_parallel: { flag: enable-expert-parallel, aliases: [ep] }
      context_length: { flag: max-model-len }
      max_batch_size: { flag: max-num-seqs }
      dtype: { flag: dtype }
      kv_cache_dtype: { flag: kv-cache-dtype }
      prefix_caching: { flag: enable-prefix-caching, opposite: no-enable-prefix-caching }
      chunked_prefill: { flag: enable-chunked-prefill }
      gpu_memory_fraction: { flag: gpu-memory-utilization, default: 0.92 }
      trust_remote_code: { flag: trust-remote-code }
      revision: { flag: revision }
    picker_type: vllm
    api_key_env: VLLM_API_KEY
    metrics_path: /metrics
    version_path: /version
    images:
      nvidia: docker.io/vllm/vllm-openai:v0.24.0
      amd: docker.io/vllm/vllm-openai-rocm:v0.26.0
    across_nodes:
      all:
        launch: { nnodes: "{nodes}", node-rank: "{node_rank}", master-addr: "{leader}" }
        env: { VLLM_HOST_IP: "{address}" }
      worker_switches: [headless]
      leader_flags: [api-server-count]
      data_parallel: true
      refused:
        data-parallel-start-rank: &ranks-follow leave it out, since each node's ranks follow from serve.nodes
        data-parallel-rank: *ranks-follow
        data-parallel-hybrid-lb: &first-node leave it out, since only a replica's first node takes requests
        data-parallel-external-lb: *first-node
    disaggregation:
      prefill:
        env: &side-channel { VLLM_NIXL_SIDE_CHANNEL_HOST: "{address}", VLLM_NIXL_SIDE_CHANNEL_PORT: "{side_port}" }
        args:
          kv-transfer-config:
            kv_connector: NixlConnector
            kv_role: kv_producer
            kv_connector_extra_config: &nixl-backend { backends: ["{kv_backend}"] }
      decode:
        env: *side-channel
        args:
          kv-transfer-config:
            kv_connector: NixlConnector
            kv_role: kv_consumer
            kv_connector_extra_config: *nixl-backend
            # To recompute would hide a broken transfer.
            kv_load_failure_policy: fail
      connector: { kv-transfer-config: NixlConnector }
      sidecar_protocol: nixlv2
    router: *vllm-router
    install: pip install vllm==0.24.0
    startup: 5m

sglang:
  __description: Serve with SGLang.
  __unset: [serve.engine]
  serve.engine:
    name: sglang
    program: sglang
    subcommand: [serve]
    model_flag: model-path
    launch: { served-model-name: "{name}", host: "{host}", port: "{port}" }
    args: { enable-metrics: true, enable-cache-report: true }
    # Its other switches are off unless they are given.
    switches:
      radix-cache: { "on": [], "off": [--disable-radix-cache] }
      cuda-graph: { "on": [], "off": [--disable-cuda-graph] }
      cuda-graph-padding: { "on": [], "off": [--disable-cuda-graph-padding] }
      overlap-schedule: { "on": [], "off": [--disable-overlap-schedule] }
      custom-all-reduce: { "on": [], "off": [--disable-custom-all-reduce] }
      experts-shared-outer-loras: { "off": [--no-experts-shared-outer-loras] }
      lora-strict-loading: { "off": [--no-lora-strict-loading] }
      record-nolora-graph: { "off": [--no-record-nolora-graph] }
    file_flags: [chat-template, tokenizer-path, config, lora-paths, speculative-draft-model-path]
    libraries: *python
    data_parallel_within_flag: enable-dp-attention
    picker_type: sglang
    settings:
      tensor_parallel: { flag: tp-size, aliases: [tensor-parallel-size, tp], default: 1 }
      pipeline_parallel: { flag: pp-size, aliases: [pipeline-parallel-size, pp] }
      data_parallel: { flag: dp-size, aliases: [data-parallel-size, dp] }
      expert_parallel:
        flag: ep-size
        aliases: [enable-expert-parallel]
        values: { "true": "{tensor_parallel}" }
      context_length: { flag: context-length, aliases: [max-model-len] }
      max_batch_size: { flag: max-running-requests, aliases: [max-num-seqs] }
      dtype: { flag: dtype }
      kv_cache_dtype: { flag: kv-cache-dtype, values: { fp8: fp8_e4m3 } }
      prefix_caching: { opposite: disable-radix-cache, aliases: [enable-prefix-caching] }
      chunked_prefill:
        flag: chunked-prefill-size
        aliases: [enable-chunked-prefill]
        values: { "true": null, "false": -1 }
      # Its mem-fraction-static leaves out activations, so it is not the same setting.
      gpu_memory_fraction: { aliases: [gpu-memory-utilization] }
      trust_remote_code: { flag: trust-remote-code }
      revision: { flag: revision }
    metrics_path: /metrics
    version_path: /get_server_info
    images:
      # For MI300X and MI325X. MI355X has the tag that ends in mi35x.
      amd: docker.io/lmsysorg/sglang:v0.5.11-rocm720-mi30x
      nvidia: docker.io/lmsysorg/sglang:v0.5.11
    across_nodes:
      all:
        launch: { nnodes: "{nodes}", node-rank: "{node_rank}", dist-init-addr: "{leader}:29500" }
        env: { SGLANG_HOST_IP: "{address}" }
    disaggregation:
      prefill:
        launch: { disaggregation-mode: prefill, disaggregation-bootstrap-port: "{side_port}" }
        args: &sglang-nixl { disaggregation-transfer-backend: nixl }
        env: &sglang-transfer { SGLANG_HOST_IP: "{address}", SGLANG_DISAGGREGATION_NIXL_BACKEND: "{kv_backend}" }
      decode:
        launch: { disaggregation-mode: decode }
        args: *sglang-nixl
        env: *sglang-transfer
      sidecar_protocol: sglang
    router: *sglang-router
    install: pip install sglang==0.5.11
    startup: 5m

trtllm:
  __description: Serve with TensorRT-LLM.
  __unset: [serve.engine]
  serve.engine:
    name: trtllm
    program: trtllm-serve
    launch: { served_model_name: "{name}", host: "{host}", port: "{port}" }
    config_flag: extra_llm_api_options
    # Its other switches are off unless they are given.
    switches:
      telemetry: { "off": [--no-telemetry] }
    file_flags: [chat_template, tokenizer]
    libraries: *python
    refused:
      config: put the file's contents in serve.config
      context_parallel_size: &uncounted the plan cannot count the GPUs of context parallelism
      cp_size: *uncounted
    # Only a shell's start-up files put TensorRT's libraries on the path.
    image_command: [bash, -c, 'exec trtllm-serve "$@"', trtllm-serve]
    settings:
      tensor_parallel: { flag: tp_size, aliases: [tensor-parallel-size], default: 1 }
      pipeline_parallel: { flag: pp_size, aliases: [pipeline-parallel-size] }
      data_parallel: { aliases: [data-parallel-size] }
      expert_parallel:
        flag: ep_size
        aliases: [enable-expert-parallel]
        values: { "true": "{tensor_parallel}" }
      context_length: { flag: max_seq_len, aliases: [max-model-len] }
      max_batch_size: { flag: max_batch_size, aliases: [max-num-seqs] }
      dtype: { config: dtype, aliases: [dtype] }
      kv_cache_dtype:
        config: kv_cache_config.dtype
        aliases: [kv-cache-dtype]
        accepts: [auto, fp8, nvfp4]
      prefix_caching: { config: kv_cache_config.enable_block_reuse, aliases: [enable-prefix-caching] }
      # Without it, a prompt of over 8,192 tokens is refused. The other engines chunk by default.
      chunked_prefill: { config: enable_chunked_prefill, aliases: [enable-chunked-prefill], default: true }
      # Its free_gpu_memory_fraction is a share of what the weights leave, so it is not the same setting.
      gpu_memory_fraction: { aliases: [gpu-memory-utilization] }
      trust_remote_code: { flag: trust_remote_code }
      revision: { flag: revision }
    version_path: /version
    images:
      nvidia: nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc13
    # It has no `across_nodes`: there it needs an MPI launcher, which starts one task for each GPU.
    disaggregation:
      prefill:
        config: { cache_transceiver_config: { backend: NIXL }, disable_overlap_scheduler: true }
        env: &trtllm-transfer { TRTLLM_NIXL_KVCACHE_BACKEND: "{kv_backend}" }
      decode:
        config: { cache_transceiver_config: { backend: NIXL } }
        env: *trtllm-transfer
    router:
      name: trtllm-disaggregated
      program: trtllm-serve
      image_command: [bash, -c, 'exec trtllm-serve "$@"', trtllm-serve]
      subcommand: [disaggregated]
      launch: { server_start_timeout: "{ready_seconds}" }
      args: { request_timeout: 86400 }
      env: { TRTLLM_DISAGG_NO_RETRY: "1" }
      config_flag: config_file
      config:
        hostname: "{host}"
        port: "{port}"
        max_retries: 0
        context_servers: { num_instances: "{prefill_count}", urls: "{prefill_addresses}" }
        generation_servers: { num_instances: "{decode_count}", urls: "{decode_addresses}" }
      disaggregated: { engines: [trtllm] }
    install: pip install tensorrt_llm==1.3.0rc13
    startup: 10m

llama-cpp:
  __description: Serve a GGUF file (model.path) or a GGUF repository (model.id) with llama.cpp.
  __unset: [serve.engine]
  serve.engine:
    name: llama-cpp
    program: llama-server
    model_flag: model
    hub_flag: hf-repo
    launch: { alias: "{name}", host: "{host}", port: "{port}" }
    separate_values: true
    args: { metrics: true, no-webui: true }
    negative_flags: true
    plain_switches:
      [metrics, props, mlock, swa-full, cpu-moe, cmoe, cpu-moe-draft, check-tensors, log-disable, verbose, v, offline,
       ignore-eos, backend-sampling, bs, special, sp, spm-infill, reuse-port, embedding, embeddings, rerank, reranking,
       lora-init-without-apply, spec-default]
    switches:
      flash-attn: &flash-attn { "on": [--flash-attn, "on"], "off": [--flash-attn, "off"] }
      fa: *flash-attn
      fit: { "on": [--fit, "on"], "off": [--fit, "off"] }
      cb: { "off": [--no-cont-batching] }
      kvo: { "off": [--no-kv-offload] }
      kvu: { "off": [--no-kv-unified] }
      dio: { "off": [--no-direct-io] }
    file_flags: [model-draft, md, spec-draft-model, lora, mmproj, chat-template-file, grammar-file, control-vector]
    libraries: ["libllama*", "libggml*", "../lib/libllama*", "../lib/libggml*"]
    refused:
      ctx-size: &per-slot set serve.context_length, which is for one of the serve.max_batch_size slots
      c: *per-slot
    settings:
      tensor_parallel: { aliases: [tensor-parallel-size] }
      # It divides its context among its slots.
      context_length: { flag: ctx-size, aliases: [max-model-len], times_batch_size: true, default: 2048 }
      max_batch_size: { flag: parallel, aliases: [np, max-num-seqs], default: 4 }
      kv_cache_dtype: { aliases: [kv-cache-dtype] }
      prefix_caching: { flag: cache-prompt, opposite: no-cache-prompt, aliases: [enable-prefix-caching] }
      chunked_prefill: { aliases: [enable-chunked-prefill] }
      gpu_memory_fraction: { aliases: [gpu-memory-utilization] }
    api_key_env: LLAMA_API_KEY
    metrics_path: /metrics
    version_path: /props
    install: micromamba install -c conda-forge llama.cpp
    startup: 15s

sim:
  __description: Serve with the built-in simulator. It needs no GPU or weights, and its results are marked simulated.
  __unset: [serve.engine]
  serve.engine:
    name: sim
    simulated: true
    subcommand: [sim]
    launch: { model: "{name}", host: "{host}", port: "{port}", gpus: "{gpus}" }
    file_flags: [replay]
    settings:
      tensor_parallel: { aliases: [tensor-parallel-size] }
      expert_parallel: { aliases: [enable-expert-parallel] }
      context_length: { flag: context-length, aliases: [max-model-len], default: 131072 }
      max_batch_size: { flag: slots, aliases: [max-num-seqs] }
      kv_cache_dtype: { aliases: [kv-cache-dtype] }
      prefix_caching:
        flag: cache-tokens
        aliases: [enable-prefix-caching]
        values: { "true": false, "false": 0 }
      chunked_prefill: { aliases: [enable-chunked-prefill] }
      gpu_memory_fraction: { aliases: [gpu-memory-utilization] }
      trust_remote_code: { aliases: [trust-remote-code] }
    api_key_env: ENGINE_SIM_API_KEY
    metrics_path: /metrics
    version_path: /version
    across_nodes:
      all: { launch: { nodes: "{nodes}", node-rank: "{node_rank}", leader: "{leader}:29501" } }
      data_parallel: true
    disaggregation:
      prefill: { launch: { role: prefill } }
      decode: { launch: { role: decode } }
      sidecar_protocol: nixlv2
    router:
      name: sim-router
      subcommand: [sim]
      launch: { host: "{host}", port: "{port}" }
      aggregated: { each: { server: [--decode, "{url}"] } }
      disaggregated: { each: *role-urls }
    startup: 1s
