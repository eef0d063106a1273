# The team server, which compose.yaml builds from the top of the checkout. Hooks never run in this image.
ARG BASE=python:3.13-slim-trixie

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv /opt/sandboxer && /opt/sandboxer/bin/pip install --no-cache-dir '/source[server,kubernetes]'


FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 47717 --user-group --create-home sandboxer
COPY --from=build /opt/sandboxer /opt/sandboxer
COPY deploy/sandboxer /usr/local/bin/sandboxer
WORKDIR /home/sandboxer
EXPOSE 7717
CMD ["sandboxer", "serve", "--host", "0.0.0.0", "--port", "7717"]
