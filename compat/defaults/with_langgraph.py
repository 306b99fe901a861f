from langchain.agents import create_agent
from tool import PROMPT, note

graph = create_agent("openai:gpt-4o", [note])
given = {"messages": [{"role": "user", "content": PROMPT}]}
*_, (_, state) = graph.stream(given, stream_mode=["messages", "values"])
print(state["messages"][-1].text)
