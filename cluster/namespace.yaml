# Apply this first. Kubernetes then refuses any pod here that could run as root.
apiVersion: v1
kind: Namespace
metadata:
  name: protositex
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Ray's pods hear only from this namespace and from KubeRay's operator. `kubectl port-forward`
# does not pass through the policy. It needs a network plugin that enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
  namespace: protositex
spec:
  podSelector:
    matchLabels:
      ray.io/is-ray-node: "yes"
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kuberay
          podSelector:
            matchLabels:
              app.kubernetes.io/name: kuberay-operator
      ports:
        - port: 8265
