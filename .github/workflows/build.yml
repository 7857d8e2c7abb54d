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
        stages: [sanitized, clang rdma optimised versions threads]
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
      - name: Put GCC 16 and CMake 4.4 in front of Debian's, keeping its C library
        run: |
          apt-get install -y -qq libc6-dev binutils
          micromamba create --yes --prefix /opt/toolchain --channel conda-forge gcc=16 gxx=16 cmake=4.4
          for name in cc c++ gcc g++; do
            printf '#!/bin/sh\nexec /opt/toolchain/bin/%s --sysroot=/ "$@"\n' "$name" >"/usr/local/bin/$name"
            chmod +x "/usr/local/bin/$name"
          done
          ln -s /opt/toolchain/bin/{cmake,ctest,cpack} /usr/local/bin
          mkdir -p /opt/runtime /usr/lib/llvm-22/bin
          ln -s /opt/toolchain/lib/lib{stdc++,gcc_s,asan,ubsan}.so* /opt/runtime
          echo /opt/runtime >/etc/ld.so.conf.d/00-gcc.conf && ldconfig
          echo "--gcc-install-dir=$(echo /opt/toolchain/lib/gcc/*/16*)" >/usr/lib/llvm-22/bin/x86_64-pc-linux-gnu.cfg
        shell: bash
      - run: bash .ci/run ${{ matrix.stages }}
