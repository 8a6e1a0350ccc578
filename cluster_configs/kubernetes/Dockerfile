# One image for the driver, the scheduler and the workers. Build it from the root of a clone:
#
#   docker build -f cluster_configs/kubernetes/Dockerfile -t registry.example.com/daskkm:latest .

FROM python:3.11-slim

COPY pyproject.toml README.md /src/
COPY daskkm /src/daskkm
RUN pip install --no-cache-dir "/src[dashboard,s3]" && useradd --create-home --uid 1000 daskkm

USER 1000
WORKDIR /home/daskkm

# New containers start with their kernels compiled, whichever CPUs the nodes have.
ENV NUMBA_CACHE_DIR=/home/daskkm/kernels
RUN daskkm compile --any-cpu
