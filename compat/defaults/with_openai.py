import json

from openai import OpenAI
from tool import PROMPT, SCHEMA, note

client, offer = OpenAI(), {"type": "function", "name": "note", "parameters": SCHEMA}
with client.responses.stream(model="gpt-4o", input=PROMPT, tools=[offer]) as stream:
    first = stream.get_final_response()
call = first.output[-1]
result = {
    "type": "function_call_output",
    "call_id": call.call_id,
    "output": note(**json.loads(call.arguments)),
}
second = client.responses.create(model="gpt-4o", input=[result], previous_response_id=first.id)
print(second.output_text)
