# The toolkit and Python in one conda prefix.
ARG PARENT
FROM ${PARENT}
ARG CUDA_MAJOR
LABEL cuda-farm.image=conda cuda-farm.cuda=${CUDA_MAJOR}
COPY toolkit /opt/farm/env
RUN /opt/farm/env/bin/python -m compileall -q -j0 -x '/(tests?|site-packages)/' /opt/farm/env/lib/python3.*/
