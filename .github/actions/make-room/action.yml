# GitHub promises a hosted runner 14 GB of free disk. A build and its SIF need up to 30.
name: Make room for an image
description: Removes toolchains that a hosted runner comes with, and checks the free space.
runs:
  using: composite
  steps:
    - if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/share/swift /usr/local/.ghcup \
          /opt/ghc /opt/hostedtoolcache/CodeQL
        docker system prune --all --force
        free=$(df --output=avail --block-size=1G / | tail -n 1)
        ((free >= 30)) || { echo "::error::only $free GB are free: use a larger runner" && exit 1; }
