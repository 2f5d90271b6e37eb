#!/bin/sh
# Cargo runs rustc through this for the workspace's crates, in the optimised build of `cargo xtask`.
# Optimising a test program takes longer than it saves, and a profile cannot tell one from a library.
for argument; do
    if [ "$argument" = --test ]; then
        exec "$@" -Copt-level=0
    fi
done
exec "$@"
