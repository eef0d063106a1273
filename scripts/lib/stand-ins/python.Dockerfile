# The default image has Debian's Python. This gives its pip the host's index and certificates.
ARG BASE
FROM ${BASE}
ARG INDEX
COPY extra-ca.pem /tmp/
RUN cat /etc/ssl/certs/ca-certificates.crt /tmp/extra-ca.pem >/etc/pip-ca.pem \
    && apt-get update \
    && apt-get install --yes --no-install-recommends passwd libnss-unknown-
ENV PIP_CERT=/etc/pip-ca.pem PIP_INDEX_URL=$INDEX
