# shellcheck shell=bash
# Builds the images that the tests run in. Needs host.sh and engines.sh.

TEST_IMAGE='sandboxer-test:latest'
BUSYBOX_IMAGE='sandboxer-test-busybox:latest'
DEFAULT_NODE=$(sed -n 's/^ARG NODE_VERSION=//p' "$CHECKOUT/images/Dockerfile")
DEBIAN_NODE=20

base_image() { echo "node:$1-trixie-slim"; }

image_id() { docker image inspect --format '{{.Id}}' "$1" 2>/dev/null; }

debian_mirror() {
    local mirror
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "${mirror:-http://deb.debian.org/debian}"
}

# make_stand_in NODE_VERSION: Debian and Node under the name of Node's official image.
make_stand_in() (
    say "No registry answers: making a stand-in for $(base_image "$1")"
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    require mmdebstrap
    [[ -f $keyring ]] || install_packages debian-archive-keyring
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    if [[ $1 == "$DEBIAN_NODE" ]]; then
        node=('--include=nodejs,npm')
    else
        quietly micromamba create --yes --prefix "$scratch/node" --relocate-prefix /opt/node \
            --override-channels --channel conda-forge "nodejs=$1"
        # shellcheck disable=SC2016
        node=("--customize-hook=copy-in $scratch/node /opt"
            '--customize-hook=ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx "$1/usr/local/bin"')
    fi
    # Mirrors that serve a snapshot have release files that are past their date.
    quietly as_root mmdebstrap --variant=apt --aptopt='Acquire::Check-Valid-Until "false"' \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        "${node[@]}" trixie "$scratch/root.tar" "deb [signed-by=$keyring] $(debian_mirror) trixie main"
    quietly docker import --change 'CMD ["node"]' --message 'stand-in made by sandboxer tests' \
        --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
        "$scratch/root.tar" "$(base_image "$1")"
)

# Makes sure that the default image has a base to build on, and sets NODE_VERSION to its Node.
ensure_base_image() {
    NODE_VERSION=$DEFAULT_NODE
    image_id "$(base_image "$NODE_VERSION")" >/dev/null && return
    docker pull --quiet "$(base_image "$NODE_VERSION")" >&2 && return
    have micromamba || NODE_VERSION=$DEBIAN_NODE
    image_id "$(base_image "$NODE_VERSION")" >/dev/null || make_stand_in "$NODE_VERSION"
}

# The product builds it, as it does for users; a scratch home leaves the developer's own state alone.
build_default_image() (
    home=$(mktemp -d)
    sandboxer=(env -u SANDBOXER_IMAGE "SANDBOXER_HOME=$home" SANDBOXER_BACKEND=docker "$VENV/bin/sandboxer")
    trap '"${sandboxer[@]}" stop >/dev/null 2>&1 || true; rm -rf "$home"' EXIT
    quietly "${sandboxer[@]}" image build --node-version "$NODE_VERSION"
    built=$("$VENV/bin/python" -c 'from sandboxer.sandbox.image import default_tag; print(default_tag())')
    docker tag "$built" "$TEST_IMAGE"
)

build_busybox_image() {
    local network=default
    docker network inspect bridge >/dev/null 2>&1 || network=host
    quietly docker build --force-rm --network "$network" --build-arg "BASE=$(base_image "$NODE_VERSION")" \
        --tag "$BUSYBOX_IMAGE" - <"$CHECKOUT/scripts/lib/busybox.Dockerfile"
}

copy_to_podman() {
    [[ $(DOCKER_HOST=$SANDBOXER_TEST_PODMAN_HOST image_id "$1") == "$(image_id "$1")" ]] && return
    say "Copying $1 to Podman"
    docker save "$1" | DOCKER_HOST=$SANDBOXER_TEST_PODMAN_HOST quietly docker load
}

ensure_images() {
    wants_docker || return 0
    ensure_base_image
    say "Building $TEST_IMAGE and $BUSYBOX_IMAGE"
    build_default_image
    build_busybox_image
    if wants podman; then
        copy_to_podman "$TEST_IMAGE"
        copy_to_podman "$BUSYBOX_IMAGE"
    fi
}
