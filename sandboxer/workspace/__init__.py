"""What a sandbox sees of a project's tree, and how a hook's writes reach it."""

from sandboxer.workspace.access import Access, RunResult
from sandboxer.workspace.grants import normalize_grant, smallest_write_grant
from sandboxer.workspace.protected import is_instruction_file
from sandboxer.workspace.workspace import Workspace

__all__ = [
    "Access",
    "RunResult",
    "Workspace",
    "is_instruction_file",
    "normalize_grant",
    "smallest_write_grant",
]
