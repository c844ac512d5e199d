# The toolkit as NVIDIA's wheels, in site-packages.
ARG PARENT
FROM ${PARENT}
ARG PYTHON
COPY toolkit /opt/farm/env/lib/python${PYTHON}/site-packages
ARG CUDA_MAJOR
LABEL cuda-farm.cuda=${CUDA_MAJOR}
