# Builds the wheels for a version tag, tries each on RHEL 8's glibc, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: .ci/wheel
      - name: Install it where there is no Rust
        run: >
          docker run --rm --volume "$PWD/target/wheels:/wheels:ro" "quay.io/pypa/manylinux_2_28_$(uname -m)"
          sh -c 'python3.11 -m venv /tmp/venv && /tmp/venv/bin/pip install /wheels/*.whl && /tmp/venv/bin/fleetprof demo'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: target/wheels/*.whl

  release:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" ./*.whl --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
