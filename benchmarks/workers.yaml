tools:
  - {name: reserve, endpoint: "${env:TOOL_URL}/reserve", permission_level: 2, timeout_ms: 120000}
  - {name: confirm, endpoint: "${env:TOOL_URL}/confirm", permission_level: 2, timeout_ms: 120000}

agents:
  - name: first
    level: L2
    tools: [reserve]
    timeout_s: 600
    model: {provider: scripted, replies: [{tool: reserve}, Reserved]}
  - name: second
    level: L2
    tools: [confirm]
    timeout_s: 600
    model: {provider: scripted, replies: [{tool: confirm}, Confirmed]}

workflows:
  - {name: booking, pipeline: [first, second]}

task: {global_timeout_s: 600}
