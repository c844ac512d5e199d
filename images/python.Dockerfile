# Python from conda-forge and an empty virtual environment, shared by the wheel, system and custom images.
ARG PARENT
FROM ${PARENT}
LABEL cuda-farm.image=python
COPY python /opt/farm/python
RUN /opt/farm/python/bin/python -m compileall -q -j0 -x '/(tests?|site-packages)/' /opt/farm/python/lib/python3.*/ \
    && /opt/farm/python/bin/python -m venv --without-pip /opt/farm/env
