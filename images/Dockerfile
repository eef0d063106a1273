# The default image: the programs that real hooks call. Build it with `sandboxer image build`.
#
# It must build without BuildKit, which the Docker SDK lacks, and run as any uid on a read-only root.
# The build context also holds extra-ca.pem: the host's SSL_CERT_FILE, or an empty file.
ARG NODE_VERSION=24

FROM node:${NODE_VERSION}-trixie-slim AS system

# libnss-unknown names any uid; without a name, whoami, Node's os.userInfo() and Python's getpass fail.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bash ca-certificates coreutils curl git jq libnss-unknown perl procps \
        python-is-python3 python3 python3-pip python3-venv \
    && rm -rf /var/lib/apt/lists/*

# - The root is read-only, so a module that is not compiled now would be compiled on every run.
# - Without EXTERNALLY-MANAGED, `pip install --user` can fill a hook's private home.
# - Node's image gives uid 1000 a home that the caller, who often has that uid, could not write.
# - Docker Desktop and rootless engines can show the workspace under another owner, which git refuses.
RUN stdlib="$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && python -m compileall -q "$stdlib" \
    && rm -f "$stdlib/EXTERNALLY-MANAGED" \
    && if grep -q '^node:' /etc/passwd; then userdel node; fi \
    && git config --system safe.directory '*' \
    && find / -xdev -type f -perm /6000 -exec chmod ug-s {} +


# A stage of its own, so that the host's certificates never reach the final image.
FROM system AS downloads

ARG BUN_VERSION=1.5.0
ARG UV_VERSION=0.14.0

COPY extra-ca.pem /tmp/extra-ca.pem
RUN cat /etc/ssl/certs/ca-certificates.crt /tmp/extra-ca.pem > /tmp/ca.pem \
    && pip install --cert /tmp/ca.pem --only-binary :all: --target /tmp/uv "uv==${UV_VERSION}" \
    && NODE_EXTRA_CA_CERTS=/tmp/ca.pem npm install --prefix /tmp/bun --ignore-scripts --no-audit --no-fund \
        "@oven/bun-linux-$(uname -m | sed s/x86_64/x64/)@${BUN_VERSION}" \
    && install -D --target-directory /downloads \
        /tmp/uv/bin/uv /tmp/uv/bin/uvx /tmp/bun/node_modules/@oven/*/bin/bun \
    && ln -s bun /downloads/bunx \
    && /downloads/uv --version \
    && /downloads/bun --version


FROM system

COPY --from=downloads /downloads/ /usr/local/bin/
ENV LANG=C.UTF-8
ENTRYPOINT []
CMD ["bash"]
