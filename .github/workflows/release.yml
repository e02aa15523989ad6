# A version tag publishes every variant, signed, with its SIF, certificate and SBOM.
# Read docs/nvidia-terms.md first. Until TORCHKILN_REPOSITORY is set, only the wheel is built.
#
#   variable TORCHKILN_REPOSITORY    HOST/NAME, in lower case
#   variable TORCHKILN_RUNNER        the label of a GPU runner; without one, see docs/publishing.md
#   variable TORCHKILN_ALLOW_NO_GPU  true, to publish images that were not certified on a GPU too
#   secrets REGISTRY_USER, REGISTRY_PASSWORD    for any registry but GitHub's own
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - run: scripts/bootstrap lint check-release dist
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-and-zipapp
          path: dist/

  matrix:
    runs-on: ubuntu-24.04
    outputs:
      variants: ${{ steps.list.outputs.variants }}
    steps:
      - uses: actions/checkout@v7
      - run: scripts/bootstrap lint
      - id: list
        run: scripts/bootstrap list >> "$GITHUB_OUTPUT"

  publish:
    needs: matrix
    if: vars.TORCHKILN_REPOSITORY != ''
    runs-on: ${{ vars.TORCHKILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 120
    permissions:
      contents: read
      packages: write
      id-token: write # to sign as this workflow, with no key
    strategy:
      fail-fast: false
      matrix:
        variant: ${{ fromJSON(needs.matrix.outputs.variants) }}
    env:
      VARIANT: ${{ matrix.variant }}
      REPOSITORY: ${{ vars.TORCHKILN_REPOSITORY }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare-runner
      - name: Log in
        env:
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
          TOKEN_FOR_GITHUB: ${{ github.token }}
        run: |
          host=${REPOSITORY%%/*}
          if [[ -n $PASSWORD ]]; then
            docker login "$host" --username "${LOGIN:-$GITHUB_ACTOR}" --password-stdin <<< "$PASSWORD"
          elif [[ $host == ghcr.io ]]; then
            docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN_FOR_GITHUB"
          else
            echo "::error::set the secrets REGISTRY_USER and REGISTRY_PASSWORD for $host"
            exit 1
          fi
      - name: Release
        env:
          ALLOW_NO_GPU: ${{ vars.TORCHKILN_ALLOW_NO_GPU }}
        run: |
          flags=()
          if [[ $ALLOW_NO_GPU == true ]]; then
            flags+=(--allow-no-gpu)
          fi
          scripts/bootstrap --install-engine "release-$VARIANT" -- "$REPOSITORY" "${flags[@]}"
      - if: ${{ always() }}
        run: docker logout "${REPOSITORY%%/*}"
