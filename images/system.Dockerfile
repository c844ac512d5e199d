# The toolkit under /usr/local/cuda, known to the loader.
# The context is empty where the parent brings a toolkit: from NVIDIA's runfile, or in the user's own image.
ARG PARENT
FROM ${PARENT}
ARG CUDA_MAJOR
LABEL cuda-farm.image=system cuda-farm.cuda=${CUDA_MAJOR}
COPY toolkit /usr/local/
RUN { test -d /usr/local/cuda/lib64 || { echo 'the image holds no toolkit under /usr/local/cuda'; exit 1; }; } \
    && echo /usr/local/cuda/lib64 > /etc/ld.so.conf.d/cuda-farm.conf && ldconfig
