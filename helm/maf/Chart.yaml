apiVersion: v2
name: maf
description: A security-first tool gateway for AI agents, shared or as a sidecar
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars are on by default from here.
kubeVersion: ">=1.29.0-0"
