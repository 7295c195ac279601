name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt && rustup default 1.100
      - uses: Swatinem/rust-cache@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/outrigger
          key: control-plane-${{ hashFiles('crates/testkit/src/assets.rs') }}
      - name: Allow the user namespaces that the in-cluster test needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      matrix:
        arch: [amd64, arm64]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@v3
      - name: Build the image, and start it with no privileges
        env:
          PLATFORM: linux/${{ matrix.arch }}
        run: |
          docker build --platform "$PLATFORM" --tag outrigger .
          docker run --platform "$PLATFORM" --read-only --cap-drop ALL --user 4321 outrigger --version
          test "$(docker image inspect --format '{{.Size}}' outrigger)" -lt 15000000
