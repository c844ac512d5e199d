# The farm's own image: the dashboard and the scheduler. compose.yaml builds it from the root of the checkout.
# Any base will do that has apt and offers Python 3.11 or later.
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS system
# The pattern makes ca.crt optional, and a COPY needs one file that exists.
COPY .dockerignore ca.cr[t] /usr/local/share/ca-certificates/
RUN set -e; \
    private=/usr/local/share/ca-certificates/ca.crt; \
    trust=; \
    if [ -f $private ]; then chmod 644 $private; trust="-o Acquire::https::CaInfo=$private"; fi; \
    apt-get $trust update; \
    DEBIAN_FRONTEND=noninteractive apt-get $trust install --yes --no-install-recommends \
        ca-certificates git openssh-client python3 python3-venv; \
    update-ca-certificates; \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb; \
    useradd --uid 10001 --user-group --home-dir /data farm; \
    install --directory --owner farm --group farm --mode 700 /data
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt

# A stage of its own, so that a mirror's password stays out of the image's history.
FROM system AS install
ARG PIP_INDEX_URL
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 VIRTUAL_ENV=/opt/cuda-farm
WORKDIR /source
COPY pyproject.toml ./
RUN python3 -m venv $VIRTUAL_ENV \
    && $VIRTUAL_ENV/bin/pip install --no-cache-dir uv \
    && $VIRTUAL_ENV/bin/uv pip install ${PIP_INDEX_URL:+--default-index "$PIP_INDEX_URL"} \
        --requirements pyproject.toml --extra kubernetes
COPY . ./
RUN $VIRTUAL_ENV/bin/uv pip install ${PIP_INDEX_URL:+--default-index "$PIP_INDEX_URL"} --no-deps .

FROM system
COPY --from=install /opt/cuda-farm /opt/cuda-farm
ENV PATH=/opt/cuda-farm/bin:$PATH FARM_HOME=/data/farm LANG=C.UTF-8 PYTHONUNBUFFERED=1
WORKDIR /settings
# Checkouts under /settings belong to a user of the host, which git would otherwise refuse to read.
RUN git config --system safe.directory '*'
USER 10001
EXPOSE 8000
CMD ["farm", "serve", "--host", "0.0.0.0", "--port", "8000"]
