# A tag such as v1.2.3 publishes the binaries to a release of this repository, and the image and chart to its packages.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
      charts: ${{ steps.names.outputs.charts }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - id: names
      name: Check the tag against the crate's version
      run: |
        version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "davit").version')
        if [[ $GITHUB_REF_NAME != "v$version" ]]; then
          echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml says $version."
          exit 1
        fi
        {
          echo "version=$version"
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}"
          echo "charts=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
        } >>"$GITHUB_OUTPUT"
    - run: rustup default 1.95
    - run: cargo xtask test

  binaries:
    needs: check
    strategy:
      matrix:
        # A binary needs a glibc as new as the one that it was built with, so Linux builds in an older Debian.
        include:
        - {runner: ubuntu-24.04, container: "rust:1.95-bookworm", platform: linux-amd64}
        - {runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm", platform: linux-arm64}
        - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      NAME: davit-${{ needs.check.outputs.version }}-${{ matrix.platform }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - run: rustup default 1.95
    - run: |
        cargo build --locked --release --package davit
        mkdir "$NAME"
        cp target/release/davit LICENSE "$NAME"
        ln -s davit "$NAME/kubectl-davit"
        "$NAME/davit" --version
        tar -czf "$NAME.tar.gz" "$NAME"
    - uses: actions/upload-artifact@v4
      with:
        name: binary-${{ matrix.platform }}
        path: ${{ env.NAME }}.tar.gz
        if-no-files-found: error

  images:
    needs: check
    strategy:
      matrix:
        include:
        - {runner: ubuntu-24.04, architecture: amd64}
        - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.check.outputs.image }}:${{ needs.check.outputs.version }}-${{ matrix.architecture }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - run: |
        docker build --tag "$IMAGE" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
        docker run --rm --read-only "$IMAGE" crds | diff - charts/davit/files/crds.yaml
    - env:
        GH_TOKEN: ${{ github.token }}
      run: |
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        docker push "$IMAGE"

  publish:
    needs: [check, binaries, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
      IMAGE: ${{ needs.check.outputs.image }}
      CHARTS: ${{ needs.check.outputs.charts }}
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - uses: actions/download-artifact@v4
      with: {pattern: "binary-*", path: dist, merge-multiple: true}
    - name: Join the images under one tag
      run: |
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
    - name: Publish the chart, with that image as its default
      run: |
        sed -i "s|^  repository: \"\"$|  repository: $IMAGE|" charts/davit/values.yaml
        helm template davit charts/davit --kube-version 1.34.0 | grep -F "$IMAGE:$VERSION"
        helm package charts/davit --destination dist
        helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        helm push "dist/davit-$VERSION.tgz" "$CHARTS"
    - name: Publish the release
      run: |
        cp deploy/aws/davit.yaml dist/davit-cloudformation.yaml
        (cd dist && sha256sum davit-* >SHA256SUMS)
        prerelease=false
        [[ $VERSION != *-* ]] || prerelease=true
        gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes --prerelease="$prerelease"
