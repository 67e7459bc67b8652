__multiple: true

smoke:
  __description: A few short requests at 1 and 2 streams, which a CPU finishes in seconds.
  workload:
    name: smoke
    min_context: 256
    rate: closed:1,2
    requests: 4
    prompt_tokens: 32
    output_tokens: 16

smoke-long:
  __description: Like smoke, with longer prompts and replies.
  workload:
    name: smoke-long
    min_context: 512
    rate: closed:1,2
    requests: 2*concurrency
    prompt_tokens: 128
    output_tokens: 32

ci-quick:
  __description: 1,000 tokens in and 1,000 out, for a minute each at 1 and 5 streams.
  workload:
    name: ci-quick
    min_context: 4096
    rate: closed:1,5
    duration: 60s
    prompt_tokens: 1000
    output_tokens: 1000

profile1:
  __description: Balanced. 1,000 tokens in and 1,000 out, at up to 300 streams.
  workload:
    name: profile1
    min_context: 4096
    rate: closed:1,50,100,200,300
    duration: 275s
    ramp_up: 35s
    prompt_tokens: 1000
    output_tokens: 1000

profile2:
  __description: Long replies of varying length. About 512 tokens in and 2,048 out.
  workload:
    name: profile2
    min_context: 8192
    rate: closed:1,50,100,200,300
    duration: 275s
    ramp_up: 35s
    prompt_tokens: { mean: 512, stdev: 128, min: 1, max: 1024 }
    output_tokens: { mean: 2048, stdev: 512, min: 1, max: 4096 }

profile3:
  __description: Summarisation. 2,048 tokens in and 128 out.
  workload:
    name: profile3
    min_context: 4096
    rate: closed:1,50,100,200,300
    duration: 275s
    ramp_up: 35s
    prompt_tokens: 2048
    output_tokens: 128

profile4:
  __description: Long context. 8,000 tokens in and 1,000 out, at up to 100 streams.
  workload:
    name: profile4
    min_context: 10240
    rate: closed:1,25,50,75,100
    duration: 275s
    ramp_up: 35s
    prompt_tokens: 8000
    output_tokens: 1000

profile5:
  __description: Very long context. 100,000 tokens in and 1,000 out, at up to 5 streams.
  workload:
    name: profile5
    min_context: 102400
    rate: closed:1,2,5
    duration: 275s
    ramp_up: 35s
    prompt_tokens: 100000
    output_tokens: 1000

profile6:
  __description: Chats of 5 turns, 128 tokens each way, behind one of 10,000 shared 512-token prefixes.
  workload:
    name: profile6
    min_context: 4096
    rate: closed:1,32,64,128,256,512
    duration: 275s
    ramp_up: 35s
    prompt_tokens: 128
    output_tokens: 128
    turns: 5
    prefixes: [{ tokens: 512, count: 10000 }]

profile7:
  __description: Mixed traffic. 50 to 30,000 tokens in and 20 to 8,000 out.
  workload:
    name: profile7
    min_context: 40960
    rate: closed:1,50,100,200,300
    duration: 275s
    ramp_up: 35s
    prompt_tokens: { mean: 8000, stdev: 8500, min: 50, max: 30000 }
    output_tokens: { mean: 800, stdev: 1500, min: 20, max: 8000 }

until-settled:
  __description: Add to a workload. Ends each point once its figures are sure enough for the gate, and a sweep once it is saturated.
  workload:
    settle: { min_duration: 30s }
    stop_when_saturated: true

demo-chat:
  __description: The quickstart's short prompts, at enough loads to draw a curve.
  workload:
    name: demo-chat
    min_context: 256
    rate: closed:2,4,8,16
    requests: 32
    prompt_tokens: { min: 32, max: 96 }
    output_tokens: { min: 8, max: 16 }
    slo: { ttft_ms: 100, tpot_ms: 10 }

demo-rag:
  __description: Like demo-chat, with long prompts and short replies.
  extends: [demo-chat]
  workload:
    name: demo-rag
    min_context: 1024
    prompt_tokens: { min: 400, max: 800 }
    output_tokens: { min: 6, max: 10 }
