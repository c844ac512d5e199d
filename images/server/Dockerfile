# The farm's own image: the dashboard and the scheduler. compose.yaml builds it from the root of the checkout.
# Any base will do that has apt and offers Python 3.11 or later.
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS system
ENV PATH=/opt/cuda-farm/bin:$PATH FARM_HOME=/data/farm LANG=C.UTF-8 PYTHONUNBUFFERED=1 \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt
WORKDIR /settings
CMD ["farm", "serve", "--host", "0.0.0.0", "--port", "8000"]
# The pattern makes ca.crt optional, and a COPY needs one file that exists.
COPY .dockerignore ca.cr[t] /usr/local/share/ca-certificates/
# safe.directory: checkouts under /settings belong to a user of the host, and git would refuse to read them.
RUN set -e; \
    private=/usr/local/share/ca-certificates/ca.crt; \
    trust=; \
    if [ -f $private ]; then chmod 644 $private; trust="-o Acquire::https::CaInfo=$private"; fi; \
    apt-get $trust update; \
    DEBIAN_FRONTEND=noninteractive apt-get $trust install --yes --no-install-recommends \
        ca-certificates git openssh-client python3 python3-pip; \
    [ -z "$trust" ] || update-ca-certificates; \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb; \
    git config --system safe.directory '*'; \
    useradd --uid 10001 --user-group --home-dir /data farm; \
    install --directory --owner farm --group farm --mode 700 /data

# A stage of its own, so that a mirror's password stays out of the image's history.
FROM system AS install
ARG PIP_INDEX_URL
ARG FARM_EXTRAS
COPY . /source/
RUN set -e; \
    python3 -m pip install --quiet --no-cache-dir --target /tmp/installer uv; \
    export UV_NO_CACHE=1 ${PIP_INDEX_URL:+UV_DEFAULT_INDEX="$PIP_INDEX_URL"}; \
    /tmp/installer/bin/uv venv --python /usr/bin/python3 /opt/cuda-farm; \
    /tmp/installer/bin/uv pip install --python /opt/cuda-farm --compile-bytecode "/source${FARM_EXTRAS:+[$FARM_EXTRAS]}"; \
    rm -rf /tmp/installer

FROM system
USER 10001
COPY --from=install /opt/cuda-farm /opt/cuda-farm
