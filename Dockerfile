FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --locked --release --package davit && cp target/release/davit /davit

# glibc, libgcc and root certificates, of the same Debian release as the build's.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /davit /usr/local/bin/davit
COPY LICENSE /usr/share/doc/davit/LICENSE
# A number, or the kubelet cannot check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/davit"]
CMD ["run"]
