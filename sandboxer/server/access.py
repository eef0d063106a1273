"""What routes take as parameters: the team, and the caller's token in the role that they need."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from sandboxer.server.errors import Refusal
from sandboxer.server.team import Team
from sandboxer.store.tokens import ROLES, Role, Token

# The gate has checked the token. This is what says so in the OpenAPI document.
_SCHEME = HTTPBearer(auto_error=False, description="A token from `sandboxer token create`.")


def require(token: Token, role: Role, *, unlimited: bool = False) -> Token:
    """`unlimited` is for what concerns every project."""
    if ROLES.index(token.role) < ROLES.index(role):
        raise Refusal(
            403,
            f"This needs the role {role}, and the token of {token.name} has the role {token.role}.",
            "Ask an administrator.",
        )
    if unlimited and token.projects:
        raise Refusal(
            403,
            f"This concerns every project, and the token is limited to {', '.join(token.projects)}.",
            "Ask an administrator whose token is not limited.",
        )
    return token


def _needs(role: Role, *, unlimited: bool = False) -> object:
    async def token(request: Request, _: Annotated[object, Depends(_SCHEME)]) -> Token:
        return require(request.state.token, role, unlimited=unlimited)

    return Depends(token)


async def _team(request: Request) -> Team:
    team: Team = request.app.state.team
    return team


TheTeam = Annotated[Team, Depends(_team)]
Viewer = Annotated[Token, _needs("viewer")]
Member = Annotated[Token, _needs("member")]
ProjectAdmin = Annotated[Token, _needs("admin")]
"""The route must check the project."""
Admin = Annotated[Token, _needs("admin", unlimited=True)]
