FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/dist/trunkline /usr/local/bin/
RUN useradd --uid 10001 --home-dir /var/lib/trunkline --create-home trunkline
USER 10001
WORKDIR /var/lib/trunkline
ENV TRUNKLINE_CONFIG=/etc/trunkline/gateway.toml TRUNKLINE_STATE_DIR=/var/lib/trunkline
VOLUME /var/lib/trunkline
EXPOSE 8700
ENTRYPOINT ["trunkline"]
CMD ["serve", "--listen", "0.0.0.0:8700"]
