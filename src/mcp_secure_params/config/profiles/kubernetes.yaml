# Keeps mcp-server-kubernetes to one namespace. Reviewed at version 4.1.7.
#
#   mcp-secure-params proxy --bind namespace=shop -- mcp-server-kubernetes
#
# The server builds a command line for kubectl, and checks no argument against its own schema.

made_for:
  title: One Kubernetes namespace
  servers: [kubernetes]

needs: [namespace]

# Closed:
# - kubectl_generic, which takes any command and flags.
# - kubectl_context, kubectl_reconnect, node_management and cleanup, which act on the cluster or on the server itself.
# - The three for Helm, since a chart may hold any object of any namespace.
# - exec_in_pod, since a command can use whatever token, mount or privilege the pod was given.
# - port_forward and stop_port_forward. A port on the server's machine is open to everyone there.
only: [
  kubectl_describe, kubectl_get, kubectl_logs,
  kubectl_apply, kubectl_create, kubectl_delete, kubectl_patch, kubectl_rollout, kubectl_scale,
  explain_resource, list_api_resources, ping,
]

# These tell of kinds, and of no object.
free: [explain_resource, list_api_resources, ping]

confine:
  # These are words of the command line, where -A would be a flag and nodes/a an object of another kind.
  name: &plain_word
    fits: {description: 'One plain name, without its kind.', pattern: "^[A-Za-z0-9][A-Za-z0-9_.:-]*$"}
  container: *plain_word
  labelSelector: &no_flag
    fits: {not: {pattern: "^-"}}
  resource: *no_flag

  # So are these, which have a few values each.
  output: {fits: {pattern: "^(custom|json|name|plaintext|wide|yaml)$"}}  # a template's file would be read from disk
  secretType: {fits: {enum: [generic, docker-registry, tls]}}
  subCommand: {fits: {enum: [history, pause, restart, resume, status, undo]}}

  # The other types take a port on every node, or stand for another host.
  serviceType: {fits: {enum: [clusterip]}}

  # This becomes --from-file=KEY=FILE, where a key such as a=/etc/passwd,b would read the server's own disk.
  fromFileContent:
    fits:
      description: A key has only letters, digits, dots, dashes and underscores.
      items:
        type: object
        properties:
          key: {type: string, pattern: "^[A-Za-z0-9_.-]+$"}

  # A manifest names its own kind and namespace, and can ask for a pod that has the run of its node. So it may have
  # only the fields that are listed here. It must be JSON, which has no second document and is sent as it was checked.
  manifest:
    json: true
    fits:
      description: >-
        One object as JSON, not YAML. It may use nothing of the node or the cluster: no hostPath, hostPort, host
        network, privileges, serviceAccountName, tolerations or prefixed annotations. A Service must be a ClusterIP.
      required: [apiVersion, kind]
      $ref: "#/$defs/object"
      $defs: &object_parts
        object:
          type: object
          propertyNames: {enum: [apiVersion, kind, metadata, spec, type, data, stringData, binaryData, immutable]}
          properties:
            apiVersion: {enum: [v1, apps/v1, batch/v1, autoscaling/v2]}
            # Not those that grant rights, lift the namespace's limits or claim a host name, such as Ingress.
            kind:
              enum: [ConfigMap, CronJob, DaemonSet, Deployment, HorizontalPodAutoscaler, Job, PersistentVolumeClaim,
                     Pod, Secret, Service, StatefulSet]
            metadata: {$ref: "#/$defs/metadata"}
            spec: {$ref: "#/$defs/spec"}
            # Not the Secret that is filled with a service account's token.
            type: {enum: [Opaque, kubernetes.io/tls, kubernetes.io/dockerconfigjson, kubernetes.io/basic-auth]}
        metadata:
          type: object
          propertyNames: {enum: [name, generateName, namespace, labels, annotations]}
          properties:
            namespace: {const: "${value:namespace}"}
            # One with a prefix is an order to some controller, which has rights of its own.
            annotations:
              type: object
              propertyNames: {pattern: '^([^/]+|prometheus\.io/.+|kubernetes\.io/change-cause)$'}
        spec:  # of any of those kinds
          type: object
          propertyNames:
            enum: [
              # Workloads.
              minReadySeconds, paused, podManagementPolicy, progressDeadlineSeconds, replicas, revisionHistoryLimit,
              selector, serviceName, strategy, template, updateStrategy, volumeClaimTemplates,
              # Jobs.
              activeDeadlineSeconds, backoffLimit, completions, concurrencyPolicy, failedJobsHistoryLimit, jobTemplate,
              parallelism, schedule, startingDeadlineSeconds, successfulJobsHistoryLimit, suspend, timeZone,
              ttlSecondsAfterFinished,
              # Pods.
              affinity, automountServiceAccountToken, containers, imagePullSecrets, initContainers, nodeSelector,
              restartPolicy, securityContext, terminationGracePeriodSeconds, topologySpreadConstraints, volumes,
              # Services, claims and autoscalers.
              clusterIP, ports, sessionAffinity, type,
              accessModes, resources, storageClassName, volumeMode,
              behavior, maxReplicas, metrics, minReplicas, scaleTargetRef,
            ]
          properties:
            template: {$ref: "#/$defs/object"}
            jobTemplate: {$ref: "#/$defs/object"}
            volumeClaimTemplates: {type: array, items: {$ref: "#/$defs/object"}}
            containers: {type: array, items: {$ref: "#/$defs/container"}}
            initContainers: {type: array, items: {$ref: "#/$defs/container"}}
            securityContext: {$ref: "#/$defs/securityContext"}
            automountServiceAccountToken: {const: false}
            affinity: {propertyNames: {const: nodeAffinity}}  # the others can keep any namespace's pods off a node
            volumes:
              type: array
              items:
                propertyNames: {enum: [name, configMap, downwardAPI, emptyDir, persistentVolumeClaim, secret]}
            type: {const: ClusterIP}
            clusterIP: {const: None}
        container:
          type: object
          propertyNames:
            enum: [name, image, imagePullPolicy, command, args, workingDir, env, envFrom, ports, resources,
                   volumeMounts, livenessProbe, readinessProbe, startupProbe, securityContext]
          properties:
            ports:
              type: array
              items:
                propertyNames: {enum: [name, containerPort, protocol]}
            # With a host, the node itself would call any address.
            livenessProbe: &probe
              additionalProperties:
                properties: {host: false}
            readinessProbe: *probe
            startupProbe: *probe
            securityContext: {$ref: "#/$defs/securityContext"}
        securityContext:
          type: object
          propertyNames:
            enum: [runAsUser, runAsGroup, runAsNonRoot, fsGroup, readOnlyRootFilesystem, allowPrivilegeEscalation,
                   capabilities, seccompProfile]
          properties:
            allowPrivilegeEscalation: {const: false}
            capabilities: {propertyNames: {const: drop}}
            seccompProfile: {const: {type: RuntimeDefault}}

  # A patch is a part of a manifest. A JSON Patch names its fields in strings, so it is not offered.
  patchData:
    fits:
      description: Only the fields that kubectl_apply takes in a manifest.
      $ref: "#/$defs/object"
      $defs: *object_parts
  patchType: {fits: {enum: [strategic, merge]}}

reviewed: [
  # Each is written as --flag=VALUE.
  apiGroup, apiVersion, fieldSelector, fromLiteral, gracePeriodSeconds, image, namespaced, port, replicas, revision,
  schedule, since, sinceTime, sortBy, tail, tcpPort, timeout, toRevision, verbs,
  # Each only switches a flag on.
  dryRun, force, previous, recursive, timestamps, validate, watch,
]

# Any other parameter is taken away:
# - allNamespaces and context look elsewhere.
# - filename, patchFile and fromFile read the server's own disk.
# - command is put before the namespace, after which kubectl reads no flag, so the job would land in `default`.
# - labels, annotations and suspend become flags that `kubectl create` does not have for these kinds.
# - follow never returns, and the server answers nothing meanwhile.

# kubectl ignores the namespace for a kind that has none, so each tool's kinds are named.
tools:
  kubectl_get: &reads
    confine:
      resourceType:
        fits:
          enum: [
            configmaps, cronjobs, daemonsets, deployments, horizontalpodautoscalers, jobs, persistentvolumeclaims, pods,
            replicasets, secrets, services, statefulsets,
            # These may be read, and not changed.
            endpoints, endpointslices, events, ingresses, limitranges, networkpolicies, poddisruptionbudgets,
            resourcequotas, rolebindings, roles, serviceaccounts,
          ]
  kubectl_describe: *reads

  kubectl_patch:
    confine:
      resourceType: &changeable
        fits:
          enum: [configmaps, cronjobs, daemonsets, deployments, horizontalpodautoscalers, jobs, persistentvolumeclaims,
                 pods, replicasets, secrets, services, statefulsets]

  kubectl_delete:
    confine:
      resourceType: *changeable
      manifest: never  # with a manifest, the server leaves the namespace out

  kubectl_create:
    confine:
      resourceType: {fits: {enum: [configmap, cronjob, deployment, job, secret, service]}}
  kubectl_logs:
    confine:
      resourceType: {fits: {enum: [cronjob, deployment, job, pod]}}
  kubectl_rollout:
    confine:
      resourceType: {fits: {enum: [daemonset, deployment, statefulset]}}
  kubectl_scale:
    confine:
      resourceType: {fits: {enum: [deployment, replicaset, statefulset]}}
