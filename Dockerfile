# A static binary on an empty base. The default target runs `outrigger run`. Each other target
# stands in for the upstream container of its name, for charts that let you change only the image.

FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.100-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN set -eu; \
    case "${TARGETARCH:=$(dpkg --print-architecture)}" in \
        amd64) arch=x86_64 ;; arm64) arch=aarch64 ;; *) exit 1 ;; \
    esac; \
    target="$arch-unknown-linux-gnu"; \
    if [ "$arch" != "$(uname -m)" ]; then \
        apt-get update -qq; \
        apt-get install -qq --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
        rustup target add "$target"; \
    fi; \
    RUSTFLAGS="-C target-feature=+crt-static -C linker=$arch-linux-gnu-gcc" \
        cargo build --locked --release --target "$target"; \
    install -D "target/$target/release/outrigger" /rootfs/outrigger
# The links have the paths of upstream's programs, for manifests that give a `command`.
RUN set -eu; \
    for name in csi-attacher csi-provisioner csi-resizer csi-snapshotter livenessprobe \
        snapshot-controller volumemodifier volume-modifier-for-k8s; do \
        ln -s outrigger "/rootfs/$name"; \
    done; \
    install -D -m 644 /etc/ssl/certs/ca-certificates.crt /rootfs/etc/ssl/certs/ca-certificates.crt; \
    install -m 644 LICENSE /rootfs/LICENSE

# There is no USER, as in upstream's images: most drivers run as root, and root owns their socket.
FROM scratch AS base
COPY --from=build /rootfs/ /
ENV PATH=/
LABEL org.opencontainers.image.title=outrigger org.opencontainers.image.licenses=Apache-2.0

FROM base AS csi-attacher
ENTRYPOINT ["/csi-attacher"]

FROM base AS csi-provisioner
ENTRYPOINT ["/csi-provisioner"]

FROM base AS csi-resizer
ENTRYPOINT ["/csi-resizer"]

FROM base AS csi-snapshotter
ENTRYPOINT ["/csi-snapshotter"]

FROM base AS livenessprobe
ENTRYPOINT ["/livenessprobe"]

FROM base AS snapshot-controller
ENTRYPOINT ["/snapshot-controller"]

FROM base AS volumemodifier
ENTRYPOINT ["/volumemodifier"]

FROM base AS run
ENTRYPOINT ["/outrigger", "run"]
