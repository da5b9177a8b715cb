# One image for the API and for CPU and GPU workers.
FROM python:3.11-slim-bookworm

# Triton builds its launcher with gcc, and curl checks health.
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 optbench \
    && install -d -o optbench -g optbench /var/lib/optbench

# torch is most of the image, so it has a layer that edits to the source leave alone.
COPY constraints.txt /src/
RUN pip install --no-cache-dir -c /src/constraints.txt torch torchvision
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt /src

USER optbench
WORKDIR /var/lib/optbench
ENV OPTBENCH_HOME=/var/lib/optbench XDG_CACHE_HOME=/var/lib/optbench/cache
EXPOSE 8000
CMD ["optbench", "serve", "--host", "0.0.0.0"]
