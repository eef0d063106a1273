# An image with a shell and no Python, for tests of images that users bring.
ARG BASE
FROM ${BASE} AS packages
RUN apt-get update \
    && apt-get install --yes --no-install-recommends busybox-static \
    && install -D /usr/bin/busybox /image/bin/busybox \
    && install -d -m 1777 /image/tmp \
    && chroot /image /bin/busybox --install -s /bin

FROM scratch
COPY --from=packages /image/ /
CMD ["sh"]
