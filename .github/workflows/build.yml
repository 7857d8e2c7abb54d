name: build

on:
  push:
    branches: [main]
  pull_request:

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        stages: [sanitized, clang rdma versions lint, threads packaging docs]
    container:
      image: debian:12
      # Some tests make network and mount namespaces, or hold a thousand connections.
      options: --privileged --shm-size=4g --ulimit nofile=65536
    steps:
      - run: apt-get update -qq && apt-get install -y -qq git ca-certificates bzip2
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$PWD"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: bash .ci/run ${{ matrix.stages }}
