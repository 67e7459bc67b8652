__multiple: true

local:
  __description: Run everything on this host.
  site.kind: local

kubernetes:
  __description: Run in the kubeconfig context's cluster and namespace. Needs site.image.
  site.kind: kubernetes

openshift:
  __description: Like kubernetes, with the user ids that OpenShift assigns to the namespace.
  site.kind: openshift
