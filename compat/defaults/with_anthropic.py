from anthropic import Anthropic, beta_tool
from tool import PROMPT, note

runner = Anthropic().beta.messages.tool_runner(
    model="claude",
    max_tokens=100,
    messages=[{"role": "user", "content": PROMPT}],
    tools=[beta_tool(note)],
    stream=True,
)
print(runner.until_done().content[-1].text)
