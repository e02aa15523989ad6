# shellcheck shell=sh
# Debian's /etc/profile resets PATH in a login shell.
case ":$PATH:" in
    *:/opt/python/bin:*) ;;
    *) PATH=/opt/python/bin:/usr/local/cuda/bin:/usr/local/nvidia/bin:$PATH ;;
esac
