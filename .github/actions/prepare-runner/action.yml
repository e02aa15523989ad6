name: Prepare the runner
description: Refuses your own runner if pull requests can reach it, and makes room on a hosted one.
runs:
  using: composite
  steps:
    - if: runner.environment != 'github-hosted'
      shell: bash
      run: |
        if [[ ${RUNNER_IS_GUARDED:-} != yes ]]; then
          echo "::error::pull requests can run on this runner: install scripts/guard-runner.sh"
          exit 1
        fi
    # GitHub promises a hosted runner 14 GB of free disk. A build and its SIF need up to 30.
    - if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/share/swift /usr/local/.ghcup \
          /opt/ghc /opt/hostedtoolcache/CodeQL
        docker system prune --all --force
        free=$(df --output=avail --block-size=1G / | tail -n 1)
        ((free >= 30)) || { echo "::error::only $free GB are free: use a larger runner" && exit 1; }
