# Build with: docker build --build-arg VERSION=1.2.3 -t pgcast .
# The image has the binary and CA certificates, and runs as user 65532. It has no Postgres, so `dev` needs DATABASE_URL.
FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
# The context has no commit to go by, so without VERSION a hash of the sources tells builds apart.
RUN VERSION=${VERSION:-src-$(find . -type f -exec sha256sum {} + | sort | sha256sum | cut -c1-7)} && \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /out/pgcast ./cmd/pgcast
RUN mkdir -p /out/state/pgcast

FROM scratch
# For TLS to Postgres, webhook endpoints and identity providers.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/pgcast /usr/local/bin/pgcast
# Only dev writes here, to keep its keys.
COPY --from=build --chown=65532:65532 /out/state /var/lib
USER 65532:65532
# An address with no port takes PORT, or else 4000.
ENV PATH=/usr/local/bin PGCAST_ADDR=0.0.0.0 PGCAST_DEV_DIR=/var/lib/pgcast
EXPOSE 4000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["pgcast", "health"]
ENTRYPOINT ["pgcast"]
CMD ["serve"]
