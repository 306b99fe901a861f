"""All that surface.py needs from modules that are not public. When one moves, fix it here."""

from maf.settings import Budget, ModelSettings, OnFailure, PromptParts, Script, Share, TaskLimits
from maf.testing.evaluation import Case
from maf.workflows.workflows_file import _Pipeline, _Prompt, _Ring, _Router
from maf_gateway.api.app import Port
from maf_gateway.audit.record import AuditRecord
from maf_gateway.errors import Code

ERROR_CODES = Code
AUDIT_RECORD = AuditRecord
GATEWAY_PORT = Port

# The pydantic model that checks each part of the kernel's YAML.
KERNEL_YAML = {
    "agents model": ModelSettings,
    "agents model(scripted)": Script,
    "agents system_prompt": PromptParts,
    "agents budget": Budget,
    "agents on_failure": OnFailure,
    "agents shares *": Share,
    "task": TaskLimits,
    "workflows(pipeline)": _Pipeline,
    "workflows(router)": _Router,
    "workflows(ring)": _Ring,
    "workflows(prompt)": _Prompt,
    "cases": Case,
}
