"""What the model route must understand of a chat completion."""

from maf_gateway.controls.chat.prompt import NOT_SCANNED, Prompt, read_prompt
from maf_gateway.controls.chat.reply import Reply

__all__ = ["NOT_SCANNED", "Prompt", "Reply", "read_prompt"]
