# From the top of the repository: docker build -f integration/ci/Dockerfile -t autohand .
# The jail has no network, so build your own image on this one, with your toolchain and dependencies.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# The runner's checkout belongs to another account, and git would refuse it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system safe.directory '*' \
    && useradd --create-home --uid 10001 agent
COPY --from=build /installed/bin/autohand /usr/local/bin/
COPY integration/ci/autohand-task /usr/local/bin/
USER 10001
