# The same image as `cargo xtask package` builds without Docker: one static binary.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN target=$(rustc --print host-tuple) \
    && RUSTFLAGS=-Ctarget-feature=+crt-static \
        cargo build --locked --release --package enforcer --target "$target" \
    && cp "target/$target/release/enforcer" /enforcer

FROM scratch
COPY --from=build /enforcer /usr/bin/enforcer
USER 65534:65534
ENTRYPOINT ["/usr/bin/enforcer"]
