__multiple: true

nvidia:
  __description: Serve on NVIDIA GPUs.
  __unset: [serve.accelerator]
  serve.accelerator:
    vendor: nvidia
    resource: nvidia.com/gpu
    product_label: nvidia.com/gpu.product

amd:
  __description: Serve on AMD GPUs, with the AITER kernels.
  __unset: [serve.accelerator]
  serve.accelerator:
    vendor: amd
    resource: amd.com/gpu
    product_label: amd.com/gpu.product-name
    env: { VLLM_ROCM_USE_AITER: "1", SGLANG_USE_AITER: "1" }

cpu:
  __description: Serve without GPUs.
  __unset: [serve.accelerator]
  serve.accelerator:
    vendor: cpu
