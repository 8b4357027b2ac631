#!/bin/sh
# The image's entry point. It runs the command with a home and enough open files.

# An engine gives a user with no account / for a home. Some people mount their cache there.
case $HOME in / | /nonexistent) [ -w "$HOME" ] || [ -e /.cache ] || export HOME=/tmp ;; esac

# Newer engines allow 1,024 until more are asked for, and DataLoader workers open one for each tensor.
# shellcheck disable=SC3045 # dash, bash and BusyBox all have these flags.
[ "$(ulimit -Sn)" -ge 65536 ] || ulimit -Sn 65536 2>/dev/null || ulimit -Sn "$(ulimit -Hn)"

exec "$@"
