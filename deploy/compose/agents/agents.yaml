# The kernel reads this at start: docker compose restart kernel worker
agents:
  - name: assistant
    model: default
    system_prompt: Answer questions about the task service.
