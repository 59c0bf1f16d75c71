# From the repository's root: docker build -f config/Dockerfile -t fleetprof:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --root /usr/local

# Not a static image: NVML is loaded at run time, which takes glibc.
FROM debian:bookworm-slim
# For S3 over TLS.
COPY --from=build /etc/ssl/certs /etc/ssl/certs
COPY --from=build /usr/local/bin/fleetprof /usr/local/bin/
USER 1000
ENTRYPOINT ["fleetprof"]
