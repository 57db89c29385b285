FROM python:3.11-slim-bookworm

# Kernels are compiled while tuning, so the compiler stays in the image.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev make \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data --create-home fusetune

WORKDIR /src
COPY pyproject.toml requirements.txt README.md ./
COPY migrations migrations
COPY service service
COPY tuner tuner
COPY workers workers
RUN pip install --no-cache-dir --constraint requirements.txt .

USER fusetune
WORKDIR /data
ENV FUSETUNE_HOME=/data
EXPOSE 8000
CMD ["fusetune", "serve", "--host", "0.0.0.0"]
