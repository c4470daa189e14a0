# From the root of the checkout: docker build --file deploy/Dockerfile --tag telha .
FROM rust:1-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin telha

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists \
    && useradd --system --uid 7400 telha \
    && install --directory --owner telha --mode 0700 /var/lib/telha /run/telha
COPY --from=build /source/target/release/telha /usr/local/bin/
USER telha
ENV TELHA_STORE_DATA_DIR=/var/lib/telha TELHA_GRPC_UDS_PATH=/run/telha/daemon.sock TELHA_LOG_FORMAT=json
VOLUME /var/lib/telha
HEALTHCHECK CMD ["telha", "status"]
ENTRYPOINT ["telha"]
CMD ["serve"]
