# The toolkit in an odd folder that only CUDA_HOME leads to.
# A toolkit that the parent brings is moved there, because one that the loader knows would win over CUDA_HOME.
ARG PARENT
FROM ${PARENT}
ARG CUDA_MAJOR
LABEL cuda-farm.image=custom cuda-farm.cuda=${CUDA_MAJOR}
COPY toolkit /opt/vendor/
RUN if [ ! -d /opt/vendor/gpu-sdk ]; then \
        own=$(readlink -e /usr/local/cuda || readlink -e "$CUDA_HOME") \
            || { echo 'the image holds no toolkit under /usr/local/cuda or CUDA_HOME'; exit 1; }; \
        mv "$own" /opt/vendor/gpu-sdk; \
    fi \
    && rm -rf /usr/local/cuda /usr/local/cuda-* && ldconfig
