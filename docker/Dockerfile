# From the repository's root:
#   docker build -f docker/Dockerfile -t streamdet .
#   docker build -f docker/Dockerfile -t streamdet:cuda --build-arg TORCH=cu132 .
FROM python:3.12-slim AS build

# Which build of torch: cpu, or a CUDA version as uv's --torch-backend names it.
ARG TORCH=cpu
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 VIRTUAL_ENV=/opt/streamdet
RUN pip install --no-cache-dir uv && python -m venv --without-pip /opt/streamdet
WORKDIR /src
# Dependencies first, so that a change of source does not fetch torch again.
COPY pyproject.toml ./
RUN uv pip install --torch-backend="${TORCH}" --requirements pyproject.toml
COPY README.md ./
COPY streamdet streamdet
COPY replay replay
COPY configs configs
RUN uv pip install --no-deps .


FROM python:3.12-slim

# Triton needs a C compiler when it first runs a kernel.
ARG TORCH=cpu
RUN if [ "${TORCH}" != cpu ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends gcc libc6-dev \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && useradd --uid 10001 --create-home streamdet
COPY --from=build /opt/streamdet /opt/streamdet
COPY configs /etc/streamdet
ENV PATH=/opt/streamdet/bin:$PATH NUMBA_CACHE_DIR=/home/streamdet/numba
USER 10001
WORKDIR /home/streamdet

# Runs the pipeline once, so that a container does not start by compiling it.
RUN streamdet demo

EXPOSE 9464
ENTRYPOINT ["streamdet"]
CMD ["run"]
