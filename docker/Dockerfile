# The worker. From the repository's root:
#   docker build -f docker/Dockerfile -t pgmiss-worker:cpu .
#   docker build -f docker/Dockerfile -t pgmiss-worker:cuda --build-arg TORCH=cu130 .
# torch's CUDA build brings its own libraries, so both images have one base.

FROM python:3.11-slim AS build
ARG TORCH=cpu
WORKDIR /source
COPY . .
# uv, because it can choose torch's build.
RUN pip install --no-cache-dir 'uv==0.14.0' \
    && python -m venv /opt/pgmiss \
    && uv pip install --no-cache --compile-bytecode --python /opt/pgmiss \
        --torch-backend "$TORCH" --constraints constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/pgmiss /opt/pgmiss
# LightGBM's wheel needs the system's OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 10001 pgmiss
USER 10001
ENV PATH=/opt/pgmiss/bin:$PATH NUMBA_CACHE_DIR=/home/pgmiss/.cache/numba
ENTRYPOINT ["pgmiss"]
CMD ["worker"]
