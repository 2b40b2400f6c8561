# A Ray node, head or worker. From the repository's root: docker build -f workers/Dockerfile -t unhaze-workers:0.1.0 .
FROM python:3.11-slim-bookworm

# rasterio's wheel needs libexpat, which the slim image lacks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*
# Not in a venv: KubeRay may start `ray` from a login shell, which resets PATH.
RUN --mount=type=bind,target=/src \
    pip install --no-cache-dir --only-binary :all: --constraint /src/constraints.txt "/src[ray,video]"
# Compiled now, the pixel loops need not be at each start.
RUN python -m unhaze.pixels
# Without this file Ray asks the clouds' metadata addresses where it is, even with its statistics off.
RUN useradd --uid 10001 --user-group --create-home unhaze \
    && echo "provider: {type: local}" > /home/unhaze/ray_bootstrap_config.yaml

# With statistics off, `ray start` still posts one report to say so. A URL that is none stops it.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /home/unhaze
CMD ["ray", "--help"]
