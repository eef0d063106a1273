"""The library: `Sandboxer`, its sessions, and their twins for asyncio."""

from sandboxer.library.asynchronous import AsyncSandboxer, AsyncSession
from sandboxer.library.box import Sandboxer, Session

__all__ = ["AsyncSandboxer", "AsyncSession", "Sandboxer", "Session"]
