"""Which files are secrets, going by their names and, where the name leaves doubt, their contents."""

import re

from sandboxer.workspace.paths import fold, read_start, split

SECRET_FOLDERS = frozenset({".envs", ".gnupg", ".ssh"})

_ALWAYS = r"""
    \.env.* | .+\.env | \.dev\.vars.* | \.flaskenv
    | id_(rsa|dsa|ecdsa|ed25519)([-_.].*)?(?<!\.pub)(?<!\.py) | .+\.(p12|pfx|ppk|jks|keystore|kdbx)
    | [._]netrc | \.git-credentials | \.pgpass | \.pypirc | \.htpasswd | \.vault-token | \.vault[-_]pass.*
    | \.s3cfg | \.boto | \.dockercfg | \.my\.cnf | \.?credentials\.(json|toml) | \.?secrets\.(json|toml|ya?ml)
    | client_secret.*\.json | master\.key | kubeconfig | .+\.kubeconfig | .+\.tfstate(\.backup)?
"""
_IN_FOLDER = frozenset(
    {".aws/credentials", ".kube/config", ".docker/config.json", ".gem/credentials", ".cargo/credentials"}
    | {".codex/auth.json", ".gemini/oauth_creds.json", "gh/hosts.yml"}
)
# Certificates and registry settings share these names with keys and tokens, and tools need them.
_DOUBTFUL = r"""
    .+\.(pem|key|p8|asc) | .*[-_](rsa|dsa|ecdsa|ed25519) | .*(service[-_]?account|adminsdk|[-_]key).*\.json
    | \.npmrc | \.yarnrc(\.yml)? | auth\.json
"""
_SECRET_TEXT = re.compile(
    rb"""PRIVATE\ KEY | AGE-SECRET-KEY | \A\s*[0-9A-Za-z+/=_-]{32,}\s*\Z | "(http-basic|github-oauth)"
    | (_auth|_authToken|_password|npmAuthToken|npmAuthIdent)"?\s*[=:\ ]\s*["']?[^\s"'$=:]""",
    re.VERBOSE,
)

NAME_PATTERN = "|".join([_ALWAYS, _DOUBTFUL, *(re.escape(split(path)[1]) for path in _IN_FOLDER)])
"""A verbose pattern for every folded file name that could be a secret's, outside `SECRET_FOLDERS`."""

_always = re.compile(_ALWAYS, re.VERBOSE | re.DOTALL).fullmatch
_doubtful = re.compile(_DOUBTFUL, re.VERBOSE | re.DOTALL).fullmatch


def has_secret_name(path: str) -> bool:
    *folders, name = parts = fold(path).split("/")
    return bool(_always(name)) or "/".join(parts[-2:]) in _IN_FOLDER or not SECRET_FOLDERS.isdisjoint(folders)


def may_be_secret(path: str) -> bool:
    return has_secret_name(path) or bool(_doubtful(fold(split(path)[1])))


def is_secret(path: str, contents_at: str) -> bool:
    if has_secret_name(path):
        return True
    return may_be_secret(path) and bool(_SECRET_TEXT.search(read_start(contents_at, 1 << 18)))
