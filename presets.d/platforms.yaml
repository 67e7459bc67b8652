__multiple: true

plain:
  __description: Serve with a Deployment and a Service, in place of any platform that an earlier preset chose. It installs nothing.
  __unset: [platform]
  platform.kind: plain

kserve:
  __description: Serve through KServe, as a ServingRuntime and an InferenceService. Installs KServe if it is missing.
  platform.kind: kserve
  platform.recipes.cert-manager:
    lasting: true
    unless: { apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: { name: certificates.cert-manager.io } }
    only_on: kubernetes
    chart:
      release: cert-manager
      name: cert-manager
      repository: https://charts.jetstack.io
      version: v1.17.0
      namespace: cert-manager
      values: { crds: { enabled: true } }
  platform.recipes.kserve-crds:
    lasting: true
    only_on: kubernetes
    unless: { apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: { name: inferenceservices.serving.kserve.io } }
    chart: { release: kserve-crd, name: "oci://ghcr.io/kserve/charts/kserve-crd", version: v0.20.0, namespace: kserve }
  platform.recipes.kserve:
    only_on: kubernetes
    unless: { apiVersion: apps/v1, kind: Deployment, metadata: { name: kserve-controller-manager, namespace: kserve } }
    chart:
      release: kserve
      name: oci://ghcr.io/kserve/charts/kserve-resources
      version: v0.20.0
      namespace: kserve
      values:
        kserve:
          controller: { deploymentMode: Standard, gateway: { disableIngressCreation: true } }
  # On OpenShift, KServe is a part of OpenShift AI.
  platform.recipes.rhoai-operator: &rhoai-operator
    only_on: openshift
    operator:
      package: rhods-operator
      namespace: redhat-ods-operator
      source: redhat-operators
      channel: stable-3.x
      version: 3.4.0
  platform.recipes.rhoai-cluster: &rhoai-cluster
    only_on: openshift
    after: [rhoai-operator]
    objects:
      - apiVersion: datasciencecluster.opendatahub.io/v2
        kind: DataScienceCluster
        metadata: { name: default-dsc }
        spec:
          components:
            kserve: { managementState: Managed, rawDeploymentServiceConfig: Headless }
    wait:
      - object: { apiVersion: datasciencecluster.opendatahub.io/v2, kind: DataScienceCluster, metadata: { name: default-dsc } }
        condition: KserveReady

rhoai:
  __description: Serve through OpenShift AI, as an LLMInferenceService behind a Gateway. Installs OpenShift AI if it is missing.
  platform.kind: rhoai
  platform.recipes.rhoai-operator: { <<: *rhoai-operator, only_on: null }
  platform.recipes.rhoai-cluster: { <<: *rhoai-cluster, only_on: null }
  platform.recipes.rhoai-gateway:
    after: [rhoai-cluster]
    objects:
      - apiVersion: gateway.networking.k8s.io/v1
        kind: GatewayClass
        metadata: { name: openshift-ai-inference }
        spec: { controllerName: openshift.io/gateway-controller/v1 }
      # KServe's default Gateway. Deployments bring their own, so it takes no routes and no address.
      - apiVersion: gateway.networking.k8s.io/v1
        kind: Gateway
        metadata:
          name: openshift-ai-inference
          namespace: openshift-ingress
          labels: &rhoai-gateway-labels { istio.io/rev: openshift-gateway }
          annotations: &inside-the-cluster { networking.istio.io/service-type: ClusterIP }
        spec:
          gatewayClassName: openshift-ai-inference
          listeners: [{ name: http, protocol: HTTP, port: 80 }]
    wait:
      - object: { apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: { name: openshift-ai-inference, namespace: openshift-ingress } }
        condition: Programmed
  platform.gateway:
    class: openshift-ai-inference
    namespace: openshift-ingress
    labels: *rhoai-gateway-labels
    annotations: *inside-the-cluster
  platform.tls_args_for.vllm:
    enable-ssl-refresh: true
    ssl-certfile: /var/run/kserve/tls/tls.crt
    ssl-keyfile: /var/run/kserve/tls/tls.key
  platform.picker.args:
    pool-group: inference.networking.k8s.io
    zap-encoder: json
    grpc-port: 9002
    grpc-health-port: 9003
    secure-serving: true
    model-server-metrics-scheme: https
    cert-path: /var/run/kserve/tls
    # Its request counter is the proof that a benchmark was routed.
    metrics-endpoint-auth: false
  platform.routings:
    default: {}
    approximate:
      config:
        apiVersion: inference.networking.x-k8s.io/v1alpha1
        kind: EndpointPickerConfig
        plugins: &approximate-plugins
          - type: queue-scorer
          - type: kv-cache-utilization-scorer
          - type: prefix-cache-scorer
        schedulingProfiles: &approximate-profiles
          - name: default
            plugins:
              - { pluginRef: queue-scorer, weight: 2 }
              - { pluginRef: kv-cache-utilization-scorer, weight: 2 }
              - { pluginRef: prefix-cache-scorer, weight: 3 }
    precise:
      config:
        apiVersion: inference.networking.x-k8s.io/v1alpha1
        kind: EndpointPickerConfig
        plugins:
          - type: single-profile-handler
          - type: queue-scorer
          - type: kv-cache-utilization-scorer
          - type: max-score-picker
          - type: precise-prefix-cache-scorer
            parameters:
              tokenProcessorConfig: { blockSize: 64, hashSeed: "42" }
              kvEventsConfig: { zmqEndpoint: "tcp://*:5557", topicFilter: "kv@" }
              indexerConfig: { tokenizersPoolConfig: { modelName: "{model}" } }
        schedulingProfiles:
          - name: default
            plugins:
              - { pluginRef: queue-scorer, weight: 2 }
              - { pluginRef: kv-cache-utilization-scorer, weight: 2 }
              - { pluginRef: precise-prefix-cache-scorer, weight: 3 }
              - { pluginRef: max-score-picker }
      args_for:
        vllm:
          block-size: 64
          prefix-caching-hash-algo: sha256_cbor
          kv-events-config:
            enable_kv_cache_events: true
            publisher: zmq
            endpoint: "tcp://{name}-epp-service:5557"
            topic: "kv@{pod_ip}:8000@{model}"
      env: { PYTHONHASHSEED: "42" }

llm-d-standalone:
  __description: Serve through llm-d's endpoint picker with its own proxy. It needs no Gateway API and installs nothing.
  platform.kind: llm-d
  platform.standalone: true
  platform.picker: &llm-d-picker
    image: ghcr.io/llm-d/llm-d-router-endpoint-picker:v0.10.0
    sidecar_image: ghcr.io/llm-d/llm-d-router-disagg-sidecar:v0.10.0
    # Its request counter is the proof that a benchmark was routed.
    args: { zap-encoder: json, secure-serving: false, tracing: false, metrics-endpoint-auth: false }
    pod_patch:
      containers: [{ name: main, resources: { requests: { cpu: "4", memory: 8Gi } } }]
  platform.routings: &llm-d-routings
    default: &llm-d-approximate
      config:
        apiVersion: llm-d.ai/v1alpha1
        kind: EndpointPickerConfig
        plugins: *approximate-plugins
        schedulingProfiles: *approximate-profiles
      # Every request is prefilled apart, so that a point measures one thing.
      disaggregated_config:
        apiVersion: llm-d.ai/v1alpha1
        kind: EndpointPickerConfig
        plugins:
          - type: prefill-filter
          - type: decode-filter
          - type: queue-scorer
          - type: prefix-cache-scorer
          - type: active-request-scorer
          - type: max-score-picker
          - type: always-disagg-pd-decider
          - { type: disagg-profile-handler, parameters: { deciders: { prefill: always-disagg-pd-decider } } }
        schedulingProfiles:
          - name: prefill
            plugins:
              - { pluginRef: prefill-filter }
              - { pluginRef: queue-scorer, weight: 2 }
              - { pluginRef: prefix-cache-scorer, weight: 3 }
              - { pluginRef: max-score-picker }
          - name: decode
            plugins: [{ pluginRef: decode-filter }, { pluginRef: active-request-scorer }, { pluginRef: max-score-picker }]
    approximate: *llm-d-approximate
    precise:
      config:
        apiVersion: llm-d.ai/v1alpha1
        kind: EndpointPickerConfig
        plugins:
          - type: token-producer
            parameters: { modelName: "{model}", vllm: { url: "{server_url}" } }
          - type: endpoint-notification-source
          - type: metrics-data-source
          - type: core-metrics-extractor
          - type: precise-prefix-cache-producer
            parameters:
              tokenProcessorConfig: { blockSizeTokens: 64 }
              kvEventsConfig: { topicFilter: "kv@", discoverPods: true, podDiscoveryConfig: { socketPort: 5556 } }
          - type: prefix-cache-scorer
            parameters: { prefixMatchInfoProducerName: precise-prefix-cache-producer }
          - type: queue-scorer
          - type: kv-cache-utilization-scorer
        dataLayer:
          sources:
            - { pluginRef: metrics-data-source, extractors: [{ pluginRef: core-metrics-extractor }] }
            - { pluginRef: endpoint-notification-source, extractors: [{ pluginRef: precise-prefix-cache-producer }] }
        schedulingProfiles: *approximate-profiles
      args_for:
        vllm:
          block-size: 64
          kv-events-config:
            enable_kv_cache_events: true
            publisher: zmq
            endpoint: "tcp://*:5556"
            topic: "kv@{pod_ip}:8000@{model}"
  platform.picker.proxy_image: docker.io/envoyproxy/envoy:distroless-v1.33.2
  # Envoy asks the picker about each request, and sends it to the pod that the picker names.
  platform.picker.proxy_config:
    static_resources:
      listeners:
        - address: { socket_address: { address: 0.0.0.0, port_value: 8081 } }
          filter_chains:
            - filters:
                - name: envoy.filters.network.http_connection_manager
                  typed_config:
                    "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                    stat_prefix: inference
                    stream_idle_timeout: 0s
                    route_config:
                      virtual_hosts:
                        - name: servers
                          domains: ["*"]
                          routes: [{ match: { prefix: / }, route: { cluster: picked, timeout: 0s } }]
                    http_filters:
                      - name: envoy.filters.http.ext_proc
                        typed_config:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                          grpc_service: { envoy_grpc: { cluster_name: picker } }
                          message_timeout: 1000s
                          processing_mode:
                            request_header_mode: SEND
                            request_body_mode: FULL_DUPLEX_STREAMED
                            request_trailer_mode: SEND
                            response_header_mode: SEND
                            response_body_mode: FULL_DUPLEX_STREAMED
                            response_trailer_mode: SEND
                      - name: envoy.filters.http.router
                        typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router }
      clusters:
        - name: picked
          type: ORIGINAL_DST
          lb_policy: CLUSTER_PROVIDED
          original_dst_lb_config: { use_http_header: true, http_header_name: x-gateway-destination-endpoint }
          # The default of 1,024 would cap a benchmark's concurrency.
          circuit_breakers: &no-cap
            thresholds: [{ max_connections: 100000, max_pending_requests: 100000, max_requests: 100000 }]
        - name: picker
          type: STATIC
          circuit_breakers: *no-cap
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config: { http2_protocol_options: {} }
          load_assignment:
            cluster_name: picker
            endpoints:
              - lb_endpoints: [{ endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 9002 } } } }]

llm-d:
  __description: Serve through llm-d, with an InferencePool and an endpoint picker behind an Istio Gateway. Installs what is missing.
  platform.kind: llm-d
  platform.standalone: false
  platform.picker: *llm-d-picker
  platform.routings: *llm-d-routings
  platform.gateway: { class: istio, annotations: *inside-the-cluster }
  platform.recipes.gateway-api:
    lasting: true
    unless: { apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: { name: gateways.gateway.networking.k8s.io } }
    url: https://github.com/kubernetes-sigs/gateway-api/releases/download/v1.5.1/standard-install.yaml
  platform.recipes.inference-extension:
    lasting: true
    unless: { apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: { name: inferencepools.inference.networking.k8s.io } }
    url: https://github.com/kubernetes-sigs/gateway-api-inference-extension/releases/download/v1.5.0/v1-manifests.yaml
  platform.recipes.istio-crds:
    lasting: true
    unless: { apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: { name: destinationrules.networking.istio.io } }
    chart: &istio-chart
      release: istio-base
      name: base
      repository: https://istio-release.storage.googleapis.com/charts
      version: 1.29.2
      namespace: istio-system
  platform.recipes.istio:
    unless: { apiVersion: apps/v1, kind: Deployment, metadata: { name: istiod, namespace: istio-system } }
    chart:
      <<: *istio-chart
      release: istiod
      name: istiod
      values:
        pilot: { env: { ENABLE_GATEWAY_API_INFERENCE_EXTENSION: "true" } }
        # Envoy has a worker for each CPU of this limit. The chart's 2 could cap what a routed run measures.
        global: { proxy: { resources: { limits: { cpu: "8", memory: 4Gi } } } }
    wait:
      - object: { apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: { name: istio } }
        condition: Accepted

preinstalled:
  __description: Add to a platform that an administrator has installed. Nothing is installed or locked, so no rights over the whole cluster are needed.
  platform.preinstalled: true

approximate-routing:
  __description: Add to rhoai or llm-d. Route by the prefixes that the picker has sent to each replica.
  platform.routing: approximate

precise-routing:
  __description: Add to rhoai or llm-d. Route by what each vLLM replica reports to be in its KV cache.
  platform.routing: precise
  serve.prefix_caching: true

unrouted:
  __description: Add to rhoai or llm-d. Send the load past the picker, as a baseline for routing.
  platform.endpoint: direct
