# The agent for JetPack 6.1 and 6.2. From the repository's root, on the Jetson:
#   docker build -f edge/Dockerfile -t unhaze-edge:0.1.0 .
# It runs on the CPU unless a Jetson build of onnxruntime-gpu is put in edge/wheels/ first: see docs/edge.md.
ARG BASE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
FROM ${BASE}

# rasterio's wheel needs libexpat. tini passes signals on and reaps orphans.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 python3-venv tini \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,target=/src sh /src/edge/install.sh /opt/unhaze
# Compiled now, the pixel loops need not be at each start.
RUN /opt/unhaze/bin/python -m unhaze.pixels
RUN useradd --uid 10001 --user-group --groups video --create-home unhaze \
    && install -d -o unhaze -g unhaze /data

ENV PATH=/opt/unhaze/bin:$PATH UNHAZE_DATA_DIR=/data PYTHONUNBUFFERED=1
USER unhaze
WORKDIR /data
ENTRYPOINT ["tini", "--", "unhaze", "edge"]
CMD ["serve"]
