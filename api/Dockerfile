# The gateway. From the repository's root: docker build -f api/Dockerfile -t unhaze-gateway:0.1.0 .
FROM python:3.11-slim-bookworm

# rasterio's wheel needs libexpat, which the slim image lacks. tini passes signals on and reaps orphans.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 tini \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,target=/src \
    pip install --no-cache-dir --only-binary :all: --constraint /src/constraints.txt "/src[postgres,video]"
# Compiled now, the pixel loops need not be at each start.
RUN python -m unhaze.pixels
RUN useradd --uid 10001 --user-group --create-home unhaze && install -d -o unhaze -g unhaze /data

ENV UNHAZE_HOST=0.0.0.0 UNHAZE_DATA_DIR=/data PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
EXPOSE 8000 8001
ENTRYPOINT ["tini", "--", "unhaze"]
CMD ["serve"]
