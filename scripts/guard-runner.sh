#!/bin/bash
# Keeps pull requests off your own GitHub runner. docs/publishing.md says how to install it.
#
# A pull request runs its own copy of the workflows, so no line in a workflow can do that. The
# runner starts this script before each job, from a place that no job can change.
set -euo pipefail

case "${GITHUB_EVENT_NAME:-} ${GITHUB_REF:-}" in
"push refs/heads/main" | "push refs/tags/v"* | \
    "schedule refs/heads/main" | "workflow_dispatch refs/heads/main")
    echo "RUNNER_IS_GUARDED=yes" >> "$GITHUB_ENV"
    exit 0
    ;;
esac

echo "::error::this runner takes only jobs of the branch main and of version tags"
# Failing is not enough: the runner would still run each step that has `if: always()`. So end the
# runner's process for this one job, which is among this script's ancestors.
process=$PPID
while ((process > 1)); do
    if [[ $(< "/proc/$process/comm") == Runner.Worker ]]; then
        kill -KILL "$process"
        break
    fi
    process=$(awk '$1 == "PPid:" { print $2 }' "/proc/$process/status")
done
exit 1
