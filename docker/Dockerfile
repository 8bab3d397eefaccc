# From the repository's root:
#   docker build -f docker/Dockerfile --target cuda -t cuzk:cuda .
#   docker build -f docker/Dockerfile --target cpu -t cuzk:cpu .

FROM python:3.12-slim-bookworm AS build-cpu
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ make \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY pyproject.toml constraints.txt CMakeLists.txt README.md ./
COPY cuzk cuzk
COPY storage storage
COPY migrations migrations
COPY tasks tasks
COPY flows flows
RUN python -m venv /opt/cuzk \
    && /opt/cuzk/bin/pip install --no-cache-dir --constraint constraints.txt ".[fleet]"

# CuPy and NVRTC come as wheels and the host lends its driver, so no CUDA base image is needed.
FROM build-cpu AS build-cuda
ARG CUDA=cuda12
RUN /opt/cuzk/bin/pip install --no-cache-dir --constraint constraints.txt ".[${CUDA}]"

FROM python:3.12-slim-bookworm AS runtime
RUN useradd --uid 10001 --create-home --home-dir /var/lib/cuzk cuzk
ENV PATH=/opt/cuzk/bin:$PATH CUZK_HOME=/var/lib/cuzk
USER 10001
WORKDIR /var/lib/cuzk
VOLUME /var/lib/cuzk
# The first start hashes and loads tens of gigabytes of keys.
HEALTHCHECK --interval=30s --timeout=20s --start-period=20m CMD ["cuzk", "status", "--check"]
ENTRYPOINT ["cuzk"]
CMD ["serve"]

FROM runtime AS cpu
COPY --from=build-cpu /opt/cuzk /opt/cuzk
ENV CUZK_BACKEND=cpu

FROM runtime AS cuda
COPY --from=build-cuda /opt/cuzk /opt/cuzk
ENV CUZK_BACKEND=cuda NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
