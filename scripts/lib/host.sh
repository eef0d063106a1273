# shellcheck shell=bash
# What every script needs of the host: messages, root, packages and the virtual environment.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
VENV=$CHECKOUT/.venv
PATH=$PATH:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

is_root() { [[ $EUID -eq 0 ]]; }

as_root() {
    if is_root; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this step needs root, and sudo is missing: $*"
    fi
}

# Runs a program, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        printf '%s\n' "$output" >&2
        die "failed: $*"
    }
}

install_packages() {
    say "Installing $*"
    if have apt-get; then
        # One unreachable third-party source fails the update, though the install would work.
        [[ -n ${APT_UPDATED:-} ]] || as_root apt-get update -qq >&2 || true
        APT_UPDATED=1
        quietly as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install --yes --no-install-recommends -o DPkg::Lock::Timeout=120 "$@"
    elif have dnf; then
        quietly as_root dnf install --assumeyes "$@"
    elif have pacman; then
        quietly as_root pacman --sync --needed --noconfirm "$@"
    else
        die "install these packages, then run this again: $*"
    fi
}

# require PROGRAM[:PACKAGE]...: installs the packages of the programs that are missing.
require() {
    local entry missing=()
    for entry in "$@"; do
        have "${entry%%:*}" || missing+=("${entry#*:}")
    done
    [[ ${#missing[@]} -eq 0 ]] || install_packages "${missing[@]}"
}

is_supported_python() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

# make_venv PYTHON DIRECTORY
make_venv() {
    is_supported_python "$1" || die "sandboxer needs Python 3.11 or later, and $1 is $("$1" --version)"
    "$1" -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    quietly "$1" -m venv "$2"
}

# install_project EXTRAS: an editable install in .venv, repeated only when pyproject.toml has changed.
install_project() {
    local extra=$1 stamp=$VENV/installed${1:+-$1}.toml
    if [[ ! -x $VENV/bin/pip ]]; then
        require python3
        make_venv python3 "$VENV"
    fi
    cmp -s "$CHECKOUT/pyproject.toml" "$stamp" && return
    say "Installing sandboxer in $VENV"
    quietly "$VENV/bin/pip" install --editable "$CHECKOUT${extra:+[$extra]}"
    cp "$CHECKOUT/pyproject.toml" "$stamp"
}
