name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
      # Signatures are made with this workflow's identity, and no stored key.
      id-token: write
    env:
      PLATFORMS: linux/amd64,linux/arm64
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the version, and take its notes from the changelog
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" Cargo.toml
          awk -v version="$version" '/^## / { on = ($2 == version); next } on' CHANGELOG.md > "$RUNNER_TEMP/notes.md"
          test -s "$RUNNER_TEMP/notes.md"
          mkdir "$RUNNER_TEMP/dist"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:$version" >> "$GITHUB_ENV"
      - uses: docker/setup-buildx-action@v3
      - uses: sigstore/cosign-installer@v4.0.0
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: ${{ runner.temp }}/dist/outrigger.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - name: Push, sign and attest every image
        run: |
          mapfile -t targets < <(sed -n 's/^FROM base AS //p' Dockerfile)
          for target in "${targets[@]}"; do
            tag=$IMAGE-$target
            tag=${tag%-run}
            docker buildx build --platform "$PLATFORMS" --target "$target" --tag "$tag" --push \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --metadata-file "$RUNNER_TEMP/built.json" .
            pushed=${IMAGE%:*}@$(jq -r '."containerimage.digest"' "$RUNNER_TEMP/built.json")
            cosign sign --yes "$pushed"
            cosign attest --yes --type spdxjson --predicate "$RUNNER_TEMP/dist/outrigger.spdx.json" "$pushed"
          done
      - name: Publish the binaries
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          docker buildx build --platform "$PLATFORMS" --target base --output "type=local,dest=$RUNNER_TEMP/root" .
          cd "$RUNNER_TEMP/dist"
          for arch in amd64 arm64; do
            tar -czf "outrigger-linux-$arch.tar.gz" -C "../root/linux_$arch" outrigger LICENSE
          done
          sha256sum outrigger* > SHA256SUMS
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --notes-file ../notes.md ./*
