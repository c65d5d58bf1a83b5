# A worker for coding agents: Node, git and agents' CLIs on any base.
#   docker build -f agent.Dockerfile --build-arg BASE=golang:1 --build-arg PACKAGES=@openai/codex .
ARG BASE=node:lts-slim
ARG NODE=node:lts-slim
FROM ${NODE} AS node

FROM ${BASE}
USER 0
# That Node needs glibc, so Alpine gets its own. Either comes last on PATH, after any that the base has.
COPY --from=node /usr/local /opt/node
ENV PATH=${PATH}:/opt/node/bin
RUN if command -v apk; then apk add --no-cache bash git nodejs npm; \
    elif command -v git; then :; \
    elif command -v apt-get; then apt-get update && apt-get install -y --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists/*; \
    else dnf install -y git && dnf clean all; fi

ARG PACKAGES="@anthropic-ai/claude-code @openai/codex @google/gemini-cli opencode-ai"
# If the base has this command already, nothing is installed.
ARG COMMAND=
RUN command -v "${COMMAND:-/absent}" || npm install --global --prefix /opt/node --no-audit --no-fund --install-links --cache /tmp/npm ${PACKAGES} && rm -rf /tmp/npm
