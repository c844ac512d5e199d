# The toolkit as NVIDIA's wheels, in site-packages.
ARG PARENT
FROM ${PARENT}
ARG CUDA_MAJOR
LABEL cuda-farm.image=wheel cuda-farm.cuda=${CUDA_MAJOR}
ARG PYTHON
COPY toolkit /opt/farm/env/lib/python${PYTHON}/site-packages
