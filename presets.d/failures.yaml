# Why a cell failed. Each key is the code in a status such as ERR_OOM or PART_OOM. The first pattern
# that matches a line wins. A `symptom` counts only when no log shows a cause.
__description: The patterns that name the cause of a failed cell.
failures:
  OOMKILLED:
    pattern: 'OOMKilled|Out of memory: Killed process'
    hint: The container ran out of host memory. Raise its memory limit, or lower the load.
  OOM:
    pattern: '(?i)(CUDA|HIP) (error: )?out of memory|torch\.(cuda\.)?OutOfMemoryError|cudaMalloc failed'
    hint: The GPU ran out of memory. Raise tensor parallelism, or lower the context length, the batch size or the share of GPU memory that the server takes.
  KV:
    pattern: 'No available memory for the cache blocks|larger than the (available KV cache memory|maximum number of tokens that can be stored in KV cache)'
    hint: The KV cache cannot hold one request of the full context length. Lower the context length, or raise tensor parallelism.
  NCCL:
    pattern: 'NCCL error|nccl(System|Internal|UnhandledCuda|Remote)Error|Watchdog caught collective operation timeout'
    hint: The GPUs could not talk to each other. Set NCCL_DEBUG=INFO in serve.env, and check the size of /dev/shm and the interconnect.
  GATED:
    pattern: 'GatedRepoError|Cannot access gated repo|Access to model \S+ is restricted'
    hint: Accept the model's licence on Hugging Face, and supply a token of that account as HF_TOKEN.
  IMAGE:
    pattern: 'ErrImagePull|ImagePullBackOff|InvalidImageName|ErrImageNeverPull'
    hint: Check the image's name and tag, and the namespace's pull secret.

  # These eleven keep the codes and the order of IBM's fmwork. Most come from the Spyre accelerator.
  OOR:
    pattern: 'terminate called after throwing an instance of ''std::out_of_range'''
    hint: The runtime aborted on an index out of range. Check that it supports this shape.
  MFS:
    pattern: 'DtException: Must find space in DDR'
    hint: The graph does not fit in the card's memory. Lower the batch size or the context length.
  UMG:
    pattern: 'DtException: Unable to map graph within architecture constraints'
    hint: The compiler cannot map this shape. Try another batch size, context length or parallelism.
  PVF:
    pattern: 'DtException: Program verification failed'
    hint: The compiled program was rejected. Try another shape or compiler version.
  VMS:
    pattern: 'DtException: Need to find a valid memory space'
    hint: The compiler found no memory for a tensor. Lower the batch size or the context length.
  DIR:
    pattern: 'RuntimeError.*DDR init retried'
    hint: The card's memory did not initialise. Try another card.
  RPC:
    pattern: 'TimeoutError: RPC call to execute_model timed out\.'
    hint: A worker did not finish a step in time. Look earlier in the server's log for why it stalled.
  PLT:
    pattern: 'assert prompt_len <= self\.tkv'
    hint: A prompt is longer than the running batch allows. Use shorter or more even prompts.
  CTL:
    pattern: 'Please reduce the length of the messages or completion'
    hint: A request is longer than the server's context. Raise workload.min_context, or shorten the requests.
  REQ:
    pattern: 'assert req_index is not None'
    hint: The server lost track of a request. Try another version of it.
  CGF:
    pattern: 'Failed to compile graphs: compile_graph failed'
    hint: Graph compilation failed. Look earlier in the server's log for the compiler's message.

  CONTEXT:
    pattern: '(?i)maximum context length|exceeds the available context size|longer than the (maximum model length|model''s context length)|greater than the derived max_model_len'
    hint: A request, or the context that was asked for, is longer than the model allows. Compare workload.min_context with the model's limit.
  DISK:
    pattern: 'No space left on device'
    hint: A disk or volume is full. Free some space, then run `engine resume`.
  FLAG:
    pattern: 'error: (unrecognized arguments|unexpected argument|invalid argument: -|argument --\S+: |invalid value .* for .--)'
    hint: The program refused its command line. Compare its flags with its version; `engine config --explain serve.args` shows where each was set.
  PROGRAM:
    pattern: 'the program `[^`]+` of \S+ was not found'
    hint: Install the server, or set serve.program to its path.
  MODEL:
    pattern: 'cannot read model\.path|does not serve \S+; it serves|RepositoryNotFoundError|is not a valid model identifier'
    hint: The model was not found. Check model.path for a file, model.name for a running server, or model.id and HF_TOKEN for the hub.
  UNSCHEDULABLE:
    pattern: 'pod \S+ can never be scheduled'
    hint: No node can take the pod. Compare its GPUs, memory and node selector with the cluster's nodes.
  NAMESPACE:
    pattern: 'namespace \S+ because it is being terminated'
    hint: The namespace is being deleted. Create it again, or set site.namespace to another.
  AUTH:
    pattern: '(?i)\b401 Unauthorized|\b403 Forbidden|HTTP 40[13]\b'
    symptom: true
    hint: The credentials were refused. Check the API key or token.
  UNREACHABLE:
    pattern: '(?i)connection (refused|reset)'
    symptom: true
    hint: The server stopped answering. Its own log may say why.
  TIMEOUT:
    pattern: '(?i)\btimed out\b'
    symptom: true
    hint: Raise the timeout if the work was still making progress.
